# A project of its own, which you can copy. It builds a plugin against an installed gputrain.
cmake_minimum_required(VERSION 3.25)
project(gputrain-plugin-example LANGUAGES CXX)

if(NOT TARGET gputrain::gputrain)
  find_package(gputrain 0.1 REQUIRED)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_ARCHITECTURES all-major CACHE STRING "The GPUs to compile for")
    enable_language(CUDA)
  endif()
endif()

# A plugin needs gputrain's headers, and not its library.
add_library(snake SHARED snake.cpp)
target_include_directories(snake PUBLIC $<TARGET_PROPERTY:gputrain::gputrain,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_features(snake PUBLIC cxx_std_20)
get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
if(CUDA IN_LIST languages)
  target_sources(snake PRIVATE snake.cu)
  target_compile_definitions(snake PRIVATE SNAKE_HAS_CUDA)
endif()

add_executable(check-snake check.cpp)
target_link_libraries(check-snake PRIVATE snake)
