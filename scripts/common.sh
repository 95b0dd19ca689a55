# shellcheck shell=bash
# What the scripts and CI share. Source it from the repository's root.

build_packages=(build-essential cmake ninja-build libeigen3-dev libyaml-cpp-dev libcli11-dev libfmt-dev
  nlohmann-json3-dev zlib1g-dev libjpeg-dev libpng-dev libtiff-dev libwebp-dev libstb-dev libutf8proc-dev
  libpcre2-dev libcurl4-openssl-dev libssl-dev libgtest-dev libgmock-dev)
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

is_at_least() { [[ $(printf '%s\n' "$1" "$2" | sort -V | head -n 1) == "$2" ]]; }

# Says what this system lacks, and ends the script.
recommend_conda() {
  echo "$1 environment.yml brings all that is needed, without root: see docs/install.md." >&2
  exit 1
}

check_build_tools() {
  local cmake_version gcc_version
  cmake_version=$(cmake --version 2>/dev/null | grep -oE -m 1 '[0-9]+(\.[0-9]+)+') || true
  is_at_least "${cmake_version:-0}" 3.25 || recommend_conda "gputrain needs CMake 3.25, and this system has ${cmake_version:-none}."
  gcc_version=$("${CXX:-c++}" -dumpversion 2>/dev/null) || true
  is_at_least "${gcc_version:-0}" 12 || recommend_conda "gputrain needs GCC 12, and this system has ${gcc_version:-none}."
}

# From version 2.42 on, glibc declares rsqrt in a way that conflicts with the headers of CUDA 13.0.
check_glibc_suits_cuda() {
  local version
  version=$(getconf GNU_LIBC_VERSION)
  ! is_at_least "${version#glibc }" 2.42 || recommend_conda "CUDA 13.0 does not compile with this system's $version."
}

# A unity build reads each large header once, which makes it several times faster.
configure_afresh() { cmake -S . -B build -G Ninja --fresh -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=22 "$@"; }

try_to_configure() {
  configure_afresh "$@" >build/configure.log 2>&1
}

try_to_configure_with_cuda() {
  [[ -x .cuda/bin/nvcc ]] && export CUDA_HOME=$PWD/.cuda
  try_to_configure && grep 'gputrain: building with CUDA' build/configure.log || return
  grep -q 'found no cudnn-frontend' build/configure.log || return 0
  # Without it the build still works, and says so.
  python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip || true
  scripts/fetch-cudnn-frontend || return 0
  try_to_configure
}

# Installs only what CMake misses. A GPU whose machine has no fitting toolkit gets one in .cuda/.
configure() {
  mkdir -p build
  try_to_configure -DGPUTRAIN_CUDA=OFF || true
  if [[ ! -d .arrow ]] && ! grep -qs '^PARQUET_LIBRARY:FILEPATH=/' build/CMakeCache.txt; then
    python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip || true
    scripts/fetch-arrow || true  # Without it the build still works, and says so.
  fi
  if ! try_to_configure -DGPUTRAIN_CUDA=OFF || grep -q 'gputrain: building without' build/configure.log; then
    # Without root, a build that lacks only optional libraries can still go on.
    install_packages "${build_packages[@]}" || true
    check_build_tools
    try_to_configure -DGPUTRAIN_CUDA=OFF || recommend_conda "A library is missing or too old; build/configure.log names it."
  fi
  check_build_tools
  try_to_configure_with_cuda && return
  if has_driver_for_cuda_13; then
    check_glibc_suits_cuda
    install_packages python3-pip
    scripts/fetch-cuda
    try_to_configure_with_cuda && return
    recommend_conda "The CUDA toolkit in .cuda/ does not work here; build/configure.log has the details."
  fi
  echo "No CUDA toolkit with cuDNN and NCCL is usable here; build/configure.log has the details." >&2
  configure_afresh -DGPUTRAIN_CUDA=OFF
}

# Builds the given target. A build folder that exists keeps its settings.
build() {
  [[ -f $build_folder/build.ninja || -f $build_folder/Makefile ]] || configure
  cmake --build "$build_folder" --parallel "$(nproc)" --target "$1"
}
