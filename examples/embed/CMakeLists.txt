# A project of its own, which you can copy. It uses an installed gputrain, or fetches the one at GPUTRAIN_GIT_URL.
cmake_minimum_required(VERSION 3.25)
project(gputrain-examples LANGUAGES CXX)

if(GPUTRAIN_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(gputrain GIT_REPOSITORY ${GPUTRAIN_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(gputrain)
elseif(NOT TARGET gputrain::gputrain)
  find_package(gputrain 0.1 REQUIRED)
endif()

add_executable(minimal minimal.cpp)
target_link_libraries(minimal PRIVATE gputrain::gputrain)

add_executable(from-memory from_memory.cpp)
target_link_libraries(from-memory PRIVATE gputrain::gputrain)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  add_executable(mpi-surrogate mpi_surrogate.cpp)
  target_link_libraries(mpi-surrogate PRIVATE gputrain::gputrain MPI::MPI_CXX)
endif()

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(cuda-host cuda_host.cpp)
  target_link_libraries(cuda-host PRIVATE gputrain::gputrain CUDA::cudart_static)
endif()
