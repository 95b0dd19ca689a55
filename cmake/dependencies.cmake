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
