// Replaces gpu.cpp in a CPU-only build.
#include "runtime/worker/device.hpp"

namespace gputrain {

std::unique_ptr<Device> open_gpu(const WorkerJob& /*job*/, const Settings& /*settings*/,
                                 const Group& /*group*/, WorkerStatus& /*status*/) {
  throw RunError("this gputrain-worker was built without CUDA");
}

std::string gpu_library_versions() { return "CPU-only"; }

}  // namespace gputrain
