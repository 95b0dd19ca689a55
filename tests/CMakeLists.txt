find_package(GTest REQUIRED)

add_library(op-cases STATIC nn/op_cases.cpp)
target_link_libraries(op-cases PUBLIC gputrain_commands)

add_executable(gputrain-tests
  fuzz/corpus_test.cpp fuzz/targets.cpp
  nn/generation_test.cpp nn/language_test.cpp nn/large_tensor_test.cpp nn/ops_test.cpp nn/planning_test.cpp
  nn/random_cases.cpp nn/scale_test.cpp nn/step_test.cpp nn/tables_test.cpp
  runtime/config_test.cpp runtime/data_properties_test.cpp runtime/diagnosis_test.cpp runtime/jpeg_test.cpp
  runtime/placement_test.cpp runtime/tasks_test.cpp runtime/tuning_file_test.cpp runtime/watchdog_test.cpp
  runtime/writing_test.cpp)
target_link_libraries(gputrain-tests PRIVATE op-cases gputrain_jpeg GTest::gtest_main GTest::gmock)
target_compile_definitions(gputrain-tests PRIVATE
  GPUTRAIN_SOURCE_DIR="${PROJECT_SOURCE_DIR}" SNAKE_LIBRARY="$<TARGET_FILE:snake>")
add_dependencies(gputrain-tests snake)
if(GPUTRAIN_HAS_CUDA)
  target_link_libraries(gputrain-tests PRIVATE gputrain_cuda)
endif()
# They compile in half the time, and what they exercise is optimised as usual.
target_compile_options(gputrain-tests PRIVATE $<$<NOT:$<BOOL:${GPUTRAIN_SANITIZE}>>:-O1>)
add_test(NAME unit COMMAND gputrain-tests)

add_executable(dump-ops nn/dump_ops_main.cpp)
target_link_libraries(dump-ops PRIVATE op-cases GTest::gtest $<TARGET_NAME_IF_EXISTS:gputrain_cuda>)
target_compile_options(dump-ops PRIVATE -O1)

# These use the shared library, as hosts do.
add_executable(gputrain-host-tests embed/isolation_test.cpp embed/plugin_test.cpp embed/rank_test.cpp
  embed/sweep_test.cpp embed/tokens_test.cpp)
target_link_libraries(gputrain-host-tests PRIVATE gputrain gputrain_options snake GTest::gtest_main GTest::gmock)
target_compile_definitions(gputrain-host-tests PRIVATE SNAKE_LIBRARY="$<TARGET_FILE:snake>")
if(GPUTRAIN_HAS_CUDA)
  target_sources(gputrain-host-tests PRIVATE embed/gpu_test.cpp)
  target_link_libraries(gputrain-host-tests PRIVATE CUDA::cudart_static)
endif()
target_compile_options(gputrain-host-tests PRIVATE -O0)
add_test(NAME hosts COMMAND gputrain-host-tests)

add_executable(test-host embed/host_main.cpp)
target_link_libraries(test-host PRIVATE gputrain gputrain_options ${CMAKE_DL_LIBS})
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  target_compile_definitions(test-host PRIVATE HAS_MPI)
  target_link_libraries(test-host PRIVATE MPI::MPI_CXX)
endif()

# A host written for version 0.1. It shows that such programs still compile and run.
add_executable(format-1-host formats/1/host/host.cpp)
target_link_libraries(format-1-host PRIVATE gputrain gputrain_options)
target_compile_options(format-1-host PRIVATE -O0)

# Links copies of the programs into that folder, with further objects and without the libraries that follow.
function(gputrain_copy_programs folder objects)
  foreach(program gputrain-cli gputrain-worker gputrain-probe)
    add_executable(${folder}-${program} $<TARGET_OBJECTS:${program}>)
    get_target_property(libraries ${program} LINK_LIBRARIES)
    list(REMOVE_ITEM libraries "" ${ARGN})
    target_link_libraries(${folder}-${program} PRIVATE ${objects} ${libraries})
    string(REPLACE -cli "" name ${program})
    set_target_properties(${folder}-${program} PROPERTIES
      OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  endforeach()
endfunction()

# These also have a made-up kind of data.
add_library(made-up-kind OBJECT made_up_kind/spirals.cpp)
target_link_libraries(made-up-kind PRIVATE gputrain_core)
gputrain_copy_programs(made-up-kind made-up-kind)

# These train on the stand-in's GPUs, and link no CUDA library.
add_library(stand-in-gpu OBJECT stand_in/gpu.cpp stand_in/this_build.cpp)
target_link_libraries(stand-in-gpu PRIVATE gputrain_core)
gputrain_copy_programs(pool stand-in-gpu gputrain_gpu)

if(GPUTRAIN_FUZZ)
  add_executable(gputrain-fuzz fuzz/fuzz_main.cpp fuzz/targets.cpp)
  target_link_libraries(gputrain-fuzz PRIVATE gputrain_commands -fsanitize=fuzzer)
endif()

# In a folder of their own, which only tests put on the library path.
function(gputrain_stand_in name source)
  add_library(stand-in-${name} MODULE ${source})
  target_link_libraries(stand-in-${name} PRIVATE gputrain_options)
  set_target_properties(stand-in-${name} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-in)
endfunction()
gputrain_stand_in(cuda stand_in/cuda.cpp)
gputrain_stand_in(nvidia-ml stand_in/nvml.cpp)
gputrain_stand_in(nccl-fault stand_in/nccl_fault.cpp)
