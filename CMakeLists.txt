cmake_minimum_required(VERSION 3.25)
project(gputrain VERSION 0.2.0 DESCRIPTION "Trains neural networks on exactly the GPUs that you list" LANGUAGES CXX)

option(GPUTRAIN_CUDA "Build the GPU back end if there is a CUDA toolkit" ON)
option(GPUTRAIN_AVX2 "Use AVX2 and FMA in the CPU kernels on x86-64" ON)
option(GPUTRAIN_TESTS "Build the tests, examples and profiler" ${PROJECT_IS_TOP_LEVEL})
option(GPUTRAIN_WERROR "Treat compiler warnings as errors" OFF)
option(GPUTRAIN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(GPUTRAIN_FUZZ "Build the libFuzzer targets, with clang" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Whatever a parent project sets. Without a build type, it still wants fast training.
set(CMAKE_CXX_VISIBILITY_PRESET default)
add_compile_options("$<$<CONFIG:>:-O3;-DNDEBUG>")
# The command and the library find their helpers beside themselves.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/layout.cmake)
list(JOIN GPUTRAIN_MISSING_LIBRARIES ", " GPUTRAIN_MISSING_LIBRARIES)
if(GPUTRAIN_MISSING_LIBRARIES)
  message(STATUS "gputrain: building without ${GPUTRAIN_MISSING_LIBRARIES}; docs/install.md says what each does")
endif()

add_library(gputrain_options INTERFACE)
target_include_directories(gputrain_options INTERFACE ${PROJECT_SOURCE_DIR})
set(warnings -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${GPUTRAIN_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND warnings -Wno-restrict)  # GCC 12 raises it for plain std::string operations
endif()
target_compile_options(gputrain_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${warnings};-Wpedantic>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${GPUTRAIN_WERROR}>>:--Werror=all-warnings>")

if(GPUTRAIN_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  # Unoptimised, which compiles several times faster, except where tests or fuzzers spend their time.
  # GCC's flow analysis raises false alarms on instrumented code.
  set(is_hot $<OR:$<BOOL:${GPUTRAIN_FUZZ}>,$<STREQUAL:$<TARGET_PROPERTY:NAME>,gputrain_nn_archive>>)
  set(debugging $<IF:${is_hot},-O1,-O0> -g1 -D_GLIBCXX_ASSERTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};${debugging}>")
  add_link_options(${sanitizers})
endif()
if(GPUTRAIN_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

add_subdirectory(nn)
add_subdirectory(runtime)
include(cmake/package.cmake)
if(GPUTRAIN_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples/embed)
  add_subdirectory(examples/plugin)
  add_subdirectory(tests)
endif()
