# shellcheck shell=bash
# What scripts/demo, scripts/test and CI share. Source it from the repository's root.

build_packages=(build-essential cmake ninja-build libeigen3-dev libyaml-cpp-dev libcli11-dev libfmt-dev
  nlohmann-json3-dev zlib1g-dev libjpeg-dev libpng-dev libtiff-dev libwebp-dev libstb-dev libutf8proc-dev
  libgtest-dev libgmock-dev)
# shellcheck disable=SC2034  # for the scripts that source this
test_packages=(python3-numpy python3-pytest python3-yaml)

build_folder=${GPUTRAIN_BUILD:-build}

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
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "That needs root, and there is no sudo. Install them as root, and run this again." >&2
    return 1
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

has_driver_for_cuda_13() {
  local version
  version=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) && ((${version%%.*} >= 580))
}

try_to_configure() {
  cmake -S . -B build -G Ninja --fresh "$@" >build/configure.log 2>&1
}

try_to_configure_with_cuda() {
  [[ -x .cuda/bin/nvcc ]] && export CUDA_HOME=$PWD/.cuda
  try_to_configure && grep 'gputrain: building with CUDA' build/configure.log
}

# Installs only what CMake misses. A GPU whose machine has no fitting toolkit gets one in .cuda/.
configure() {
  mkdir -p build
  try_to_configure -DGPUTRAIN_CUDA=OFF || install_packages "${build_packages[@]}"
  try_to_configure_with_cuda && return
  if has_driver_for_cuda_13; then
    install_packages python3-pip
    scripts/fetch-cuda
    try_to_configure_with_cuda && return
  fi
  echo "No CUDA toolkit with cuDNN and NCCL is usable here; build/configure.log has the details." >&2
  cmake -S . -B build -G Ninja --fresh -DGPUTRAIN_CUDA=OFF
}

# Builds the given target. A build folder that exists keeps its settings.
build() {
  [[ -f $build_folder/build.ninja || -f $build_folder/Makefile ]] || configure
  cmake --build "$build_folder" --parallel "$(nproc)" --target "$1"
}
