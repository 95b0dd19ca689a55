# shellcheck shell=bash
# What scripts/demo, scripts/test and CI share. Source it from the repository's root.

build_packages=(build-essential cmake ninja-build libeigen3-dev libyaml-cpp-dev libcli11-dev libfmt-dev
  nlohmann-json3-dev zlib1g-dev libgtest-dev libgmock-dev)

# Says which Debian packages are missing, and installs them.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so make sure that you have the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *' installed' ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Builds the given target, and installs packages only if CMake misses something. A build folder that
# exists keeps its settings.
build() {
  [[ -x .cuda/bin/nvcc ]] && export CUDA_HOME=${CUDA_HOME:-$PWD/.cuda}
  mkdir -p build
  if [[ -f build/build.ninja || -f build/Makefile ]]; then
    cmake -S . -B build
  elif cmake -S . -B build -G Ninja --fresh >build/configure.log 2>&1; then
    grep 'gputrain:' build/configure.log
  else
    install_packages "${build_packages[@]}"
    cmake -S . -B build -G Ninja --fresh
  fi
  cmake --build build --parallel "$(nproc)" --target "$1"
}
