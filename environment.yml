# All that building and testing needs, without root: CUDA 13, for compute capability 7.5 and newer.
name: gputrain
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=13
  - cudnn=9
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
  - libparquet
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
  - pyarrow
  - pytest
  - pytest-xdist
  - pyyaml
  - safetensors
