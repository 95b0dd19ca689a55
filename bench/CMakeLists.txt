if(GPUTRAIN_HAS_CUDA AND TARGET CUDA::cupti)
  add_library(gputrain-kernel-trace MODULE kernel_trace.cpp)
  set_target_properties(gputrain-kernel-trace PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(gputrain-kernel-trace PRIVATE gputrain_options CUDA::cupti Threads::Threads)
endif()

add_executable(gputrain-loader-bench loader.cpp)
target_link_libraries(gputrain-loader-bench PRIVATE gputrain gputrain_internals)
