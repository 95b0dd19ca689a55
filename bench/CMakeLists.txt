if(GPUTRAIN_HAS_CUDA AND TARGET CUDA::cupti)
  add_library(gputrain-kernel-trace MODULE kernel_trace.cpp)
  target_link_libraries(gputrain-kernel-trace PRIVATE gputrain_options CUDA::cupti Threads::Threads)
endif()

add_executable(gputrain-loader-bench loader.cpp)
target_link_libraries(gputrain-loader-bench PRIVATE gputrain_commands)

add_executable(gputrain-host-bench host.cpp)
target_link_libraries(gputrain-host-bench PRIVATE gputrain gputrain_options)
