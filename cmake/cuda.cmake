# Sets GPUTRAIN_HAS_CUDA, and with it GPUTRAIN_MIN_CAPABILITY and the targets for cuDNN and NCCL.
set(GPUTRAIN_HAS_CUDA OFF)
set(GPUTRAIN_MIN_CAPABILITY 0)
set(GPUTRAIN_CUDA_MAJOR 0)

if(NOT GPUTRAIN_CUDA)
  message(STATUS "gputrain: GPUTRAIN_CUDA is off, so this build is CPU-only")
  return()
endif()

# The toolkit's installers do not put nvcc on the PATH.
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)
  message(NOTICE "gputrain: found no CUDA toolkit, so this build is CPU-only (set CUDA_HOME if you have one)")
  return()
endif()

# Code for 8.0 runs on all of 8.x, and newer cards compile the PTX of 9.0 when they first meet it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(architectures 75-real 80-real 90)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
  if(nvcc_version MATCHES "release 12")
    list(PREPEND architectures 60-real 70-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "Compute capabilities to build for")
endif()
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Debian 12's CMake does not know nvcc's flag for C++20
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
find_package(CUDAToolkit 12.4 REQUIRED)

function(gputrain_find_nvidia_library name title)
  set(hints ${${title}_ROOT} $ENV{${title}_ROOT} ${CUDAToolkit_LIBRARY_DIR}/..)
  find_path(${title}_INCLUDE_DIR ${name}.h HINTS ${hints} PATH_SUFFIXES include)
  find_library(${title}_LIBRARY NAMES ${name} ${ARGN} HINTS ${hints} PATH_SUFFIXES lib lib64)
  if(NOT ${title}_INCLUDE_DIR OR NOT ${title}_LIBRARY)
    message(FATAL_ERROR "gputrain: found CUDA but not ${title}. Install it, point -D${title}_ROOT at it, "
                        "or build for the CPU with -DGPUTRAIN_CUDA=OFF")
  endif()
  add_library(gputrain_${name} INTERFACE)
  target_include_directories(gputrain_${name} SYSTEM INTERFACE ${${title}_INCLUDE_DIR})
  target_link_libraries(gputrain_${name} INTERFACE ${${title}_LIBRARY})
endfunction()

# NVIDIA's Python packages have only the versioned names.
gputrain_find_nvidia_library(cudnn CUDNN libcudnn.so.9)
gputrain_find_nvidia_library(nccl NCCL libnccl.so.2)

string(REGEX MATCHALL "[0-9]+" capabilities "${CMAKE_CUDA_ARCHITECTURES}")
if(NOT capabilities)
  string(REGEX MATCHALL "[0-9]+" capabilities "${CMAKE_CUDA_ARCHITECTURES_NATIVE};75")
endif()
list(SORT capabilities COMPARE NATURAL)
list(GET capabilities 0 GPUTRAIN_MIN_CAPABILITY)
set(GPUTRAIN_CUDA_MAJOR ${CUDAToolkit_VERSION_MAJOR})
set(GPUTRAIN_HAS_CUDA ON)
message(STATUS "gputrain: building with CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")
