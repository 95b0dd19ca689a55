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

# yaml-cpp's shared library changes its name between distributions. Linking it statically where possible lets
# a program built on a login node run on compute nodes with another system.
add_library(gputrain_yaml INTERFACE)
find_library(GPUTRAIN_YAML_ARCHIVE libyaml-cpp.a)
if(GPUTRAIN_YAML_ARCHIVE)
  target_include_directories(gputrain_yaml SYSTEM INTERFACE ${YAML_CPP_INCLUDE_DIR})
  target_link_libraries(gputrain_yaml INTERFACE ${GPUTRAIN_YAML_ARCHIVE})
elseif(TARGET yaml-cpp::yaml-cpp)
  target_link_libraries(gputrain_yaml INTERFACE yaml-cpp::yaml-cpp)
else()
  target_link_libraries(gputrain_yaml INTERFACE yaml-cpp)
endif()

# The same goes for libjpeg-turbo.
add_library(gputrain_jpeg INTERFACE)
find_library(GPUTRAIN_JPEG_ARCHIVE libjpeg.a)
target_include_directories(gputrain_jpeg SYSTEM INTERFACE ${JPEG_INCLUDE_DIRS})
target_link_libraries(gputrain_jpeg INTERFACE $<IF:$<BOOL:${GPUTRAIN_JPEG_ARCHIVE}>,${GPUTRAIN_JPEG_ARCHIVE},JPEG::JPEG>)
