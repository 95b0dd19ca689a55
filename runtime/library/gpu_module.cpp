// The only exported function of libgputrain-gpu.so, the CUDA back end that libgputrain loads on first use.
#include "runtime/library/gpu_module.hpp"

#include "runtime/base/build_info.hpp"

namespace gputrain {

OpenGpu* gputrain_gpu_module(const char* version) {
  return std::string_view(version) == build::version ? open_gpu : nullptr;
}

}  // namespace gputrain
