# The libraries that every build needs.
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
find_package(TIFF 4.5 REQUIRED)

# Makes a target of a library that has no CMake package on every system.
function(gputrain_find_library name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  add_library(gputrain_${name} INTERFACE)
  target_include_directories(gputrain_${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(gputrain_${name} INTERFACE ${${name}_LIBRARY})
endfunction()
gputrain_find_library(webp webp/decode.h)
gputrain_find_library(webpdemux webp/demux.h)
gputrain_find_library(utf8proc utf8proc.h)

# stb_image is optional, since conda-forge does not have it.
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
add_library(gputrain_stb INTERFACE)
if(STB_INCLUDE_DIR)
  target_include_directories(gputrain_stb SYSTEM INTERFACE ${STB_INCLUDE_DIR})
  target_compile_definitions(gputrain_stb INTERFACE GPUTRAIN_HAS_STB)
else()
  message(STATUS "gputrain: stb_image.h was not found, so this build cannot read BMP files")
endif()

# These two change their shared libraries' names between distributions. Linking them statically where possible lets
# a program built on a login node run on compute nodes with another system. Debian's archives suit only programs.
function(gputrain_prefer_archive name archive package_target)
  find_library(${name}_archive ${archive})
  set(is_possible $<AND:$<BOOL:${${name}_archive}>,$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>)
  add_library(${name} INTERFACE)
  target_include_directories(${name} SYSTEM INTERFACE ${ARGN})
  target_link_libraries(${name} INTERFACE $<IF:${is_possible},${${name}_archive},${package_target}>)
endfunction()
gputrain_prefer_archive(gputrain_jpeg libjpeg.a JPEG::JPEG ${JPEG_INCLUDE_DIRS})
gputrain_prefer_archive(gputrain_yaml libyaml-cpp.a
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp> ${YAML_CPP_INCLUDE_DIR})
