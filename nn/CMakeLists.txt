# Layers and kernels add themselves to their tables when the program starts, and nothing refers to their object
# files. Each archive is therefore linked whole, through an interface library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /nn/cuda/)
add_library(gputrain_nn_archive STATIC ${sources})
target_link_libraries(gputrain_nn_archive PRIVATE gputrain_options fmt::fmt Eigen3::Eigen Threads::Threads)
# Neither option changes a result, and without them loops with sqrt or a comparison are not vectorised.
target_compile_options(gputrain_nn_archive PRIVATE -fno-math-errno -fno-trapping-math)
if(GPUTRAIN_AVX2 AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(cpu/linalg.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  target_compile_definitions(gputrain_nn_archive PRIVATE GPUTRAIN_AVX2)
endif()
add_library(gputrain_nn INTERFACE)
target_link_libraries(gputrain_nn INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,gputrain_nn_archive> gputrain_options fmt::fmt)

if(GPUTRAIN_HAS_CUDA)
  set(kernels "")
  # Makes one CUDA source that includes the files which match the patterns.
  function(gputrain_join_kernels name)
    file(GLOB_RECURSE includes CONFIGURE_DEPENDS ${ARGN})
    list(FILTER includes EXCLUDE REGEX "/(conditional|hopper_attention).cu")
    list(TRANSFORM includes REPLACE ".+" "#include \"\\0\"\n")
    string(JOIN "" includes ${includes})
    file(CONFIGURE OUTPUT ${name}.cu CONTENT "${includes}" @ONLY)
    set(kernels ${kernels} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu PARENT_SCOPE)
  endfunction()
  # Reading the headers takes most of a kernel file's time, and CMake has no unity build for CUDA before 3.31.
  if(CMAKE_UNITY_BUILD)
    set(kernels cuda/backend/conditional.cu)  # Its first line says why it stays apart.
    gputrain_join_kernels(unity_cuda cuda/*.cu)
    gputrain_join_kernels(unity_layers layers/*.cu objectives/*.cu)
  else()
    file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
    list(FILTER kernels EXCLUDE REGEX /hopper_attention.cu)
  endif()
  gputrain_join_kernels(elementwise_objectives objectives/elementwise/*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS cuda/*.cpp)
  set_source_files_properties(${kernels} PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "--extended-lambda;-Wno-deprecated-gpu-targets")
  # Only compute capability 9.0 has this file's instructions, and no other card runs its kernels.
  add_library(gputrain_hopper OBJECT cuda/attention/hopper_attention.cu)
  set_target_properties(gputrain_hopper PROPERTIES CUDA_ARCHITECTURES OFF UNITY_BUILD OFF)
  target_compile_options(gputrain_hopper PRIVATE --extended-lambda -gencode=arch=compute_90a,code=sm_90a)
  target_link_libraries(gputrain_hopper PRIVATE gputrain_nn)
  add_library(gputrain_cuda_archive STATIC ${kernels} ${sources} $<TARGET_OBJECTS:gputrain_hopper>)
  target_link_libraries(gputrain_cuda_archive PUBLIC gputrain_nn CUDA::cudart_static CUDA::cublasLt gputrain_cudnn)
  set_source_files_properties(cuda/cudnn_cublas/cudnn_attention.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  if(CUDNN_FRONTEND_INCLUDE_DIR)
    # Its code runs only while a step is built, and compiles in half the time without optimisation.
    set_source_files_properties(cuda/cudnn_cublas/cudnn_attention.cpp PROPERTIES
      COMPILE_OPTIONS "-isystem;${CUDNN_FRONTEND_INCLUDE_DIR};-O0"
      COMPILE_DEFINITIONS "GPUTRAIN_HAS_CUDNN_FRONTEND;CUDNN_FRONTEND_SKIP_JSON_LIB")
  endif()
  add_library(gputrain_cuda INTERFACE)
  target_link_libraries(gputrain_cuda INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,gputrain_cuda_archive>)
  target_compile_definitions(gputrain_cuda INTERFACE GPUTRAIN_HAS_CUDA)
endif()
