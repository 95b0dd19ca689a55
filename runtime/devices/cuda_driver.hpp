// The CUDA driver's view of the GPUs. Only the probe and the workers use it, since it fixes a process's mask.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/devices/shared_library.hpp"

namespace gputrain {

class CudaDriver {
 public:
  CudaDriver();

  // Why CUDA did not start, unless it did or the only cause is that no GPU is visible.
  const std::optional<std::string>& problem() const { return problem_; }
  std::optional<int> version() const;
  // In CUDA's order. Opens no context.
  std::vector<Gpu> gpus() const;

  // Makes the GPU's primary context current on this thread, and returns its ordinal. Throws RunError.
  int open(const std::string& uuid) const;
  // Throws RunError unless this thread's context is on that GPU.
  void confirm_current(const std::string& uuid) const;

 private:
  Gpu describe(int ordinal) const;
  std::string uuid_of(int device) const;
  std::string error_text(int status) const;

  SharedLibrary library_{"libcuda.so.1"};
  std::optional<std::string> problem_;
};

}  // namespace gputrain
