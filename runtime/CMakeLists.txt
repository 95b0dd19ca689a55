configure_file(support/build_info.hpp.in ${PROJECT_BINARY_DIR}/generated/runtime/support/build_info.hpp)

# The launcher's library. It links nothing of CUDA, so it loads on any machine and in any host.
add_library(gputrain STATIC
  bench/bench.cpp bench/limits.cpp bench/results.cpp
  cluster/batch_script.cpp cluster/door.cpp cluster/invitation.cpp cluster/slurm_job.cpp cluster/submit.cpp
  cluster/task_context.cpp cluster/team.cpp
  comm/channel.cpp comm/tcp.cpp
  config/config.cpp config/data_section.cpp config/device_section.cpp config/model_section.cpp config/node.cpp
  config/settings.cpp config/value.cpp
  data/array.cpp data/array_dataset.cpp data/array_files.cpp data/cifar.cpp data/csv_file.cpp data/dataset.cpp
  data/image_codecs.cpp data/image_dataset.cpp data/image_folders.cpp data/image_resize.cpp data/jpeg_scan.cpp
  data/sample_view.cpp data/sources.cpp data/table.cpp data/table_cells.cpp data/targets.cpp
  devices/assign.cpp devices/claims.cpp devices/cpu_affinity.cpp devices/cuda_driver.cpp devices/discover.cpp
  devices/inventory_json.cpp devices/nvml.cpp devices/placement.cpp devices/rank_order.cpp devices/select.cpp
  devices/selector.cpp devices/split_gpus.cpp devices/usability.cpp
  inference/evaluation.cpp inference/inference.cpp inference/onnx.cpp inference/predictions.cpp inference/review.cpp
  launch/messages.cpp launch/orders.cpp launch/process.cpp launch/stop_signals.cpp launch/supervise.cpp launch/watchdog.cpp
  launch/workers.cpp
  report/console.cpp report/curves.cpp report/describe.cpp report/event_file.cpp report/report_page.cpp
  support/facts.cpp support/files.cpp support/text.cpp
  train/checkpoint.cpp train/diagnosis.cpp train/folder_lock.cpp train/folder_rules.cpp train/follow.cpp
  train/lead.cpp train/materials.cpp train/recipe.cpp
  train/resume.cpp train/run_folder.cpp train/safetensors.cpp train/summary.cpp train/train.cpp train/weights_file.cpp
  worker/tuning_file.cpp)
add_library(gputrain::gputrain ALIAS gputrain)
target_include_directories(gputrain PUBLIC include)
target_compile_features(gputrain PUBLIC cxx_std_20)

# What code that uses the internal headers needs as well.
add_library(gputrain_internals INTERFACE)
target_include_directories(gputrain_internals INTERFACE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(gputrain_internals INTERFACE
  gputrain_nn nlohmann_json::nlohmann_json ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(gputrain PRIVATE gputrain_internals gputrain_yaml gputrain_jpeg PNG::PNG)

add_executable(gputrain-probe devices/probe_main.cpp)
target_link_libraries(gputrain-probe PRIVATE gputrain gputrain_internals)

add_executable(gputrain-worker
  worker/device.cpp worker/launcher_link.cpp worker/loop.cpp worker/samples.cpp worker/saver.cpp worker/timings.cpp worker/worker_main.cpp)
target_link_libraries(gputrain-worker PRIVATE gputrain gputrain_internals gputrain_cpu)
if(GPUTRAIN_HAS_CUDA)
  target_sources(gputrain-worker PRIVATE comm/nccl_collective.cpp worker/gpu.cpp worker/gpu_watch.cpp)
  target_link_libraries(gputrain-worker PRIVATE gputrain_cuda gputrain_nccl)
endif()

add_executable(gputrain-cli cli/flags.cpp cli/main.cpp)
set_target_properties(gputrain-cli PROPERTIES OUTPUT_NAME gputrain)
target_link_libraries(gputrain-cli PRIVATE gputrain gputrain_internals CLI11::CLI11)
add_dependencies(gputrain-cli gputrain-probe gputrain-worker)
