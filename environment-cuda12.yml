# All that building and testing needs, without root: CUDA 12, which reaches older cards and drivers.
name: gputrain-cuda12
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=12.9
  - cudnn>=9,<9.11  # later ones need compute capability 7.5
  - nccl
  - cuda-nvcc
  - cuda-cudart-static
  - cuda-cupti-dev
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - gxx=14
  - cmake>=3.25
  - ninja
  - pip
  - cli11
  - eigen
  - fmt
  - libjpeg-turbo
  - libpng
  - libcurl
  - openssl
  - libtiff
  - libutf8proc
  - pcre2
  - libwebp-base
  - nlohmann_json
  - yaml-cpp
  - zlib
  # For the tests.
  - gmock
  - numpy
  - pillow
  - pytest
  - pytest-xdist
  - pyyaml
  - safetensors
