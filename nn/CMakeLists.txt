add_library(gputrain_nn STATIC
  graph/arena.cpp graph/differentiate.cpp
  model/builtin.cpp model/parameters.cpp model/trace.cpp
  step/batch_ring.cpp step/buckets.cpp step/hosted_trainer.cpp step/step_graph.cpp step/trainer.cpp
  # These plan for the GPU without needing CUDA, so every build tests them.
  cuda/fuse.cpp cuda/ordering.cpp cuda/unfold.cpp)
target_link_libraries(gputrain_nn PUBLIC gputrain_options fmt::fmt)

set(cpu_kernels cpu/batch.cpp cpu/channels.cpp cpu/elementwise.cpp cpu/host.cpp cpu/loss.cpp cpu/pooling.cpp
  cpu/products.cpp cpu/update.cpp)
add_library(gputrain_cpu STATIC cpu/cpu_backend.cpp cpu/threads.cpp ${cpu_kernels})
target_link_libraries(gputrain_cpu PUBLIC gputrain_nn PRIVATE Eigen3::Eigen Threads::Threads)
# Neither changes a result, and without them loops with sqrt or a comparison are not vectorised.
target_compile_options(gputrain_cpu PRIVATE -fno-math-errno -fno-trapping-math)
if(GPUTRAIN_AVX2 AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(${cpu_kernels} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  target_compile_definitions(gputrain_cpu PRIVATE GPUTRAIN_CPU_KERNELS_NEED_AVX2)
endif()

if(GPUTRAIN_HAS_CUDA)
  set(cuda_kernels batch.cu elementwise.cu host.cu loss.cu norm.cu norm_gradient.cu pooling.cu rearrange.cu update.cu)
  list(TRANSFORM cuda_kernels PREPEND cuda/kernels/)
  set_source_files_properties(${cuda_kernels} PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -Wno-deprecated-gpu-targets)
  add_library(gputrain_cuda STATIC ${cuda_kernels}
    cuda/capture.cpp cuda/convolution.cpp cuda/cuda_backend.cpp cuda/lower.cpp cuda/matmul.cpp cuda/tuner.cpp)
  target_link_libraries(gputrain_cuda PUBLIC gputrain_nn CUDA::cudart_static CUDA::cublasLt gputrain_cudnn)
  target_compile_definitions(gputrain_cuda INTERFACE GPUTRAIN_HAS_CUDA)
endif()
