"""Runs the manual's commands in a shell, as a reader would."""

import re

from conftest import GPUTRAIN, ROOT

PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}

# This is gputrain on the PATH. It takes a CPU in place of any GPUs, and trains for only two small steps.
WRAPPER = """#!/usr/bin/env bash
[[ " $* " == *' --inventory '* ]] && exec "{program}" "$@"
subcommand=() added=() kept=()
[[ $1 == -* ]] || {{ subcommand=("$1"); shift; }}
[[ $subcommand =~ ^(|sweep|submit|bench|eval|predict|generate)$ ]] && added=(--cpu 1)
[[ " $* " == *' --config '* ]] && added+=(--set train.max_steps=2 --set train.batch_size=4)
[[ $subcommand == generate ]] && added+=(--max-tokens 8)
while (($#)); do
  if [[ $1 == --gpus* ]]; then shift; else kept+=("$1"); fi
  shift
done
exec "{program}" "${{subcommand[@]}}" "${{added[@]}}" "${{kept[@]}}"
"""


def commands_of(page, starting=""):
    blocks = re.findall(r"```sh\n(.*?)```", PAGES[page].read_text(), re.DOTALL)
    return [line for line in "".join(blocks).splitlines() if re.match(starting, line)]


def follow(work, commands, prefix=(), program=GPUTRAIN, timeout=600):
    """Returns what the commands print, and fails if any of them does."""
    assert commands
    wrapper = work.path / "bin/gputrain"
    wrapper.parent.mkdir(exist_ok=True)
    wrapper.write_text(WRAPPER.format(program=program))
    wrapper.chmod(0o755)
    path = {"PATH": f"{wrapper.parent}:{work.env['PATH']}"}
    shell = work.spawn(*prefix, "bash", "-ex", "-c", "\n".join(commands), env=path)
    out, err = shell.communicate(timeout=timeout)
    assert shell.returncode == 0, out + err
    return out
