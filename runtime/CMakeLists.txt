configure_file(base/build_info.hpp.in ${PROJECT_BINARY_DIR}/generated/runtime/base/build_info.hpp)

# The workloads of `gputrain bench` are embedded in the order in which it times them.
set(workload_configs "")
foreach(name mlp lenet resnet9 resnet18 resnet50)
  set(file ${PROJECT_SOURCE_DIR}/configs/bench/${name}.yaml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} yaml)
  string(APPEND workload_configs "    WorkloadConfig{\"${name}\", R\"yaml(${yaml})yaml\"},\n")
endforeach()
configure_file(commands/bench/workload_configs.hpp.in
  ${PROJECT_BINARY_DIR}/generated/runtime/commands/bench/workload_configs.hpp @ONLY)

# The library and the programs share these archives. They link no CUDA library, so they load on any machine and in any
# host program.
function(gputrain_archive name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
  list(REMOVE_ITEM sources comm/nccl_collective.cpp)
  add_library(${name} STATIC ${sources})
endfunction()
gputrain_archive(gputrain_core base os formats yaml data hub plugins config devices metrics run comm launch report)
target_sources(gputrain_core PRIVATE worker/device.cpp worker/offloaded_memory.cpp worker/tuning_file.cpp)
set_source_files_properties(devices/this_build.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(gputrain_core PUBLIC include ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(gputrain_core
  PUBLIC gputrain_nn nlohmann_json::nlohmann_json ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE gputrain_yaml gputrain_libraries)

# Kinds add themselves to their table as layers do, so their archive is linked whole too.
gputrain_archive(gputrain_kinds_archive kinds)
target_link_libraries(gputrain_kinds_archive PUBLIC gputrain_core PRIVATE gputrain_jpeg gputrain_libraries)
# This file compiles stb_image, whose names and macros must not reach other files.
set_source_files_properties(kinds/pictures/decoders/bmp.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(gputrain_kinds INTERFACE)
target_link_libraries(gputrain_kinds INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,gputrain_kinds_archive>)

gputrain_archive(gputrain_commands commands)
target_link_libraries(gputrain_commands PUBLIC gputrain_kinds)

if(GPUTRAIN_HAS_CUDA)
  add_library(gputrain_gpu STATIC comm/nccl_collective.cpp worker/gpu.cpp)
  target_link_libraries(gputrain_gpu PRIVATE gputrain_cuda gputrain_nccl)
  # This target is never built. It gives clang-tidy a compile command for no_gpu.cpp.
  add_library(gputrain_no_gpu OBJECT EXCLUDE_FROM_ALL worker/no_gpu.cpp)
  target_link_libraries(gputrain_no_gpu PRIVATE gputrain_core)
else()
  add_library(gputrain_gpu STATIC worker/no_gpu.cpp)
endif()
target_link_libraries(gputrain_gpu PUBLIC gputrain_core)

add_executable(gputrain-probe apps/probe_main.cpp)
target_link_libraries(gputrain-probe PRIVATE gputrain_core)

add_executable(gputrain-worker
  worker/agreement.cpp worker/launcher_link.cpp worker/loop.cpp worker/samples.cpp worker/saver.cpp
  worker/shards.cpp worker/starting_point.cpp worker/timings.cpp apps/worker_main.cpp)
target_link_libraries(gputrain-worker PRIVATE gputrain_gpu gputrain_kinds)

add_executable(gputrain-cli apps/cli_main.cpp apps/flags.cpp)
set_target_properties(gputrain-cli PROPERTIES OUTPUT_NAME gputrain)
target_link_libraries(gputrain-cli PRIVATE gputrain_commands CLI11::CLI11)

# Makes a shared library export only the symbols in its .map file, so that its copies of Eigen, nlohmann-json and the
# CUDA runtime cannot clash with those of the host program.
function(gputrain_export_only target)
  set(list ${CMAKE_CURRENT_SOURCE_DIR}/library/${target}.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${list} LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${list})
endfunction()

add_library(gputrain SHARED
  library/host_device.cpp library/input_converter.cpp library/layers.cpp library/peers.cpp 
  library/predictor.cpp library/rank.cpp)
add_library(gputrain::gputrain ALIAS gputrain)
target_include_directories(gputrain PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(gputrain PUBLIC cxx_std_20)
target_link_libraries(gputrain PRIVATE gputrain_commands)
# The public functions are spread over these archives.
set_target_properties(gputrain PROPERTIES LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,gputrain_core,gputrain_commands")
set_target_properties(gputrain PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
gputrain_export_only(gputrain)

set(helpers gputrain-probe gputrain-worker)
if(GPUTRAIN_HAS_ARROW)
  add_executable(gputrain-parquet apps/parquet_main.cpp)
  target_include_directories(gputrain-parquet SYSTEM PRIVATE ${PARQUET_INCLUDE_DIR})
  target_link_libraries(gputrain-parquet PRIVATE gputrain_core ${PARQUET_LIBRARY} ${ARROW_LIBRARY})
  list(APPEND helpers gputrain-parquet)
  # An installation gets its own copy of the libraries that were downloaded, since the source folder may go.
  if(PARQUET_LIBRARY STREQUAL ${PROJECT_SOURCE_DIR}/.arrow/lib/libparquet.so)
    install(DIRECTORY ${PROJECT_SOURCE_DIR}/.arrow/lib/ DESTINATION ${GPUTRAIN_HELPER_DIR} FILES_MATCHING PATTERN *.so.*)
    set_target_properties(gputrain-parquet PROPERTIES INSTALL_RPATH $ORIGIN)
  endif()
endif()
add_dependencies(gputrain-cli ${helpers})
if(GPUTRAIN_HAS_CUDA)
  add_library(gputrain-gpu MODULE library/gpu_module.cpp)
  target_link_libraries(gputrain-gpu PRIVATE gputrain_gpu)
  gputrain_export_only(gputrain-gpu)
  list(APPEND helpers gputrain-gpu)
endif()
add_dependencies(gputrain ${helpers})

install(TARGETS gputrain EXPORT gputrain)
install(TARGETS gputrain-cli)
install(TARGETS ${helpers} DESTINATION ${GPUTRAIN_HELPER_DIR})
install(DIRECTORY include/gputrain TYPE INCLUDE)
install(FILES apps/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME gputrain)
