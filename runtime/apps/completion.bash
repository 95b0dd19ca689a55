# Completes gputrain's commands and flags, as its own --help lists them.
# shellcheck shell=bash

_gputrain() {
  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command=() choices help
  ((COMP_CWORD > 1)) && [[ ${COMP_WORDS[1]} != -* ]] && command=("${COMP_WORDS[1]}")
  case $previous in
    --gpus | --exclude) choices='all auto' ;;
    *)
      help=$("${COMP_WORDS[0]/#\~/$HOME}" "${command[@]}" --help 2>/dev/null)
      if [[ $word == -* ]]; then
        choices=$(grep -oE -- '^ +(-., *)?--[a-z-]+' <<<"$help" | grep -oE -- '--[a-z-]+')
      elif ((COMP_CWORD == 1)); then
        choices="train $(sed -nE '/^subcommands:/I,$ s/^  ([a-z]+) .*/\1/p' <<<"$help")"
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "${choices-}" -- "$word")
}

# Where it offers nothing, the shell offers file names.
complete -o default -F _gputrain gputrain
