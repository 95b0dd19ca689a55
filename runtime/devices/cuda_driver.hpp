// The CUDA driver's view of the GPUs. It fixes a process's mask, so a launcher never uses it.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/os/shared_library.hpp"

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

  // Of this thread. Null stands for none.
  void* current_context() const;
  void make_current(void* context) const;

  // Empty if it is not a GPU's memory.
  std::optional<int> ordinal_holding(const void* memory) const;
  bool is_beyond_the_host(const void* memory) const;
  // Both throw RunError.
  void await_stream(void* stream) const;
  void download(void* to, const void* from, std::size_t bytes, void* stream) const;

 private:
  Gpu describe(int ordinal) const;
  int attribute_of(const void* memory, int attribute) const;
  std::string uuid_of(int device) const;
  std::string error_text(int status) const;
  void check(int status, const char* doing) const;

  SharedLibrary library_{"libcuda.so.1"};
  std::optional<std::string> problem_;
};

}  // namespace gputrain
