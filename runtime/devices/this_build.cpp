// This function has a file of its own, so that the tests' programs for made-up GPUs can link another.
#include "runtime/base/build_info.hpp"
#include "runtime/devices/usability.hpp"

namespace gputrain {

Requirements Requirements::of_this_build() {
  return {build::cuda_major, build::min_capability, build::cuda_minor, std::vector<int>(build::compiled_for),
          build::ptx_from > 0 ? std::optional(build::ptx_from) : std::nullopt};
}

}  // namespace gputrain
