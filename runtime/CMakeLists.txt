configure_file(support/build_info.hpp.in ${PROJECT_BINARY_DIR}/generated/runtime/support/build_info.hpp)

# What the library and the programs share. It links nothing of CUDA, so it loads on any machine and in any host.
add_library(gputrain_core STATIC
  bench/bench.cpp bench/limits.cpp bench/results.cpp
  cluster/batch_script.cpp cluster/door.cpp cluster/invitation.cpp cluster/slurm_job.cpp cluster/submit.cpp
  cluster/task_context.cpp cluster/team.cpp
  comm/channel.cpp comm/tcp.cpp
  config/config.cpp config/data_section.cpp config/device_section.cpp config/layers.cpp
  config/model_section.cpp config/node.cpp config/settings.cpp config/value.cpp
  data/array.cpp data/array_dataset.cpp data/array_files.cpp data/cifar.cpp data/csv_file.cpp data/dataset.cpp
  data/host_data.cpp data/image_codecs.cpp data/image_dataset.cpp data/image_folders.cpp data/image_resize.cpp
  data/jpeg_scan.cpp data/sample_view.cpp data/sources.cpp data/table.cpp data/table_cells.cpp data/targets.cpp
  devices/assign.cpp devices/claims.cpp devices/cpu_affinity.cpp devices/cuda_driver.cpp devices/discover.cpp
  devices/inventory_json.cpp devices/nvml.cpp devices/placement.cpp devices/rank_order.cpp devices/select.cpp
  devices/selector.cpp devices/split_gpus.cpp devices/usability.cpp
  inference/evaluation.cpp inference/inference.cpp inference/onnx.cpp inference/predictions.cpp inference/review.cpp
  launch/helpers.cpp launch/messages.cpp launch/orders.cpp launch/process.cpp launch/stop_signals.cpp
  launch/supervise.cpp launch/watchdog.cpp launch/workers.cpp
  report/console.cpp report/curves.cpp report/describe.cpp report/event_file.cpp report/report_page.cpp
  support/facts.cpp support/files.cpp support/text.cpp
  train/checkpoint.cpp train/diagnosis.cpp train/folder_lock.cpp train/folder_rules.cpp train/follow.cpp
  train/lead.cpp train/materials.cpp train/recipe.cpp
  train/resume.cpp train/run_folder.cpp train/safetensors.cpp train/summary.cpp train/train.cpp train/weights_file.cpp
  worker/device.cpp worker/tuning_file.cpp)
target_include_directories(gputrain_core PUBLIC include ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(gputrain_core
  PUBLIC gputrain_cpu nlohmann_json::nlohmann_json ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE gputrain_yaml gputrain_jpeg PNG::PNG)

if(GPUTRAIN_HAS_CUDA)
  add_library(gputrain_gpu STATIC comm/nccl_collective.cpp worker/gpu.cpp worker/gpu_watch.cpp)
  target_link_libraries(gputrain_gpu PRIVATE gputrain_cuda gputrain_nccl)
  # Never built, but clang-tidy needs its command.
  add_library(gputrain_no_gpu OBJECT EXCLUDE_FROM_ALL worker/no_gpu.cpp)
  target_link_libraries(gputrain_no_gpu PRIVATE gputrain_core)
else()
  add_library(gputrain_gpu STATIC worker/no_gpu.cpp)
endif()
target_link_libraries(gputrain_gpu PUBLIC gputrain_core)

add_executable(gputrain-probe devices/probe_main.cpp)
target_link_libraries(gputrain-probe PRIVATE gputrain_core)

add_executable(gputrain-worker
  worker/launcher_link.cpp worker/loop.cpp worker/samples.cpp worker/saver.cpp worker/timings.cpp
  worker/worker_main.cpp)
target_link_libraries(gputrain-worker PRIVATE gputrain_gpu)

add_executable(gputrain-cli cli/flags.cpp cli/main.cpp)
set_target_properties(gputrain-cli PROPERTIES OUTPUT_NAME gputrain)
target_link_libraries(gputrain-cli PRIVATE gputrain_core CLI11::CLI11)

# Both export only what is listed, so that no copy of Eigen, nlohmann-json or CUDA's runtime meets the host's.
function(gputrain_export_only target)
  set(list ${CMAKE_CURRENT_SOURCE_DIR}/embed/${target}.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${list} LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${list})
endfunction()

add_library(gputrain SHARED embed/host_device.cpp embed/intake.cpp embed/peers.cpp embed/predictor.cpp embed/rank.cpp)
add_library(gputrain::gputrain ALIAS gputrain)
target_include_directories(gputrain PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(gputrain PUBLIC cxx_std_20)
target_link_libraries(gputrain PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,gputrain_core>)
set_target_properties(gputrain PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
gputrain_export_only(gputrain)

set(helpers gputrain-probe gputrain-worker)
add_dependencies(gputrain-cli ${helpers})
if(GPUTRAIN_HAS_CUDA)
  add_library(gputrain-gpu MODULE embed/gpu_module.cpp)
  target_link_libraries(gputrain-gpu PRIVATE gputrain_gpu)
  gputrain_export_only(gputrain-gpu)
  list(APPEND helpers gputrain-gpu)
endif()
add_dependencies(gputrain ${helpers})

install(TARGETS gputrain EXPORT gputrain)
install(TARGETS gputrain-cli)
install(TARGETS ${helpers} DESTINATION ${GPUTRAIN_HELPER_DIR})
install(DIRECTORY include/gputrain TYPE INCLUDE)
install(FILES cli/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME gputrain)
