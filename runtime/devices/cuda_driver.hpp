// A wrapper of the CUDA driver API, loaded at run time. Initialising CUDA fixes CUDA_VISIBLE_DEVICES for the
// whole process, so the launcher never uses this class.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/os/shared_library.hpp"

namespace gputrain {

class CudaDriver {
 public:
  CudaDriver();

  // Returns why CUDA failed to initialise. Having no visible GPU does not count as a failure.
  const std::optional<std::string>& problem() const { return problem_; }
  // Returns the newest CUDA version that the driver supports, such as 13000 for 13.0.
  std::optional<int> version() const;
  // Lists the visible GPUs by CUDA ordinal, without creating a context.
  std::vector<Gpu> gpus() const;

  // Makes the GPU's primary context current on this thread, and returns its ordinal. Throws RunError.
  int open(const std::string& uuid) const;
  // Throws RunError unless this thread's context is on that GPU.
  void check_current_gpu(const std::string& uuid) const;

  // Writes to the current GPU's memory and reads it back. Throws RunError.
  void try_out() const;

  // These get and set the calling thread's CUDA context. A null pointer means no context.
  void* current_context() const;
  void make_current(void* context) const;

  // Returns the ordinal of the GPU that holds `memory`, or nothing for host memory.
  std::optional<int> find_device_ordinal(const void* memory) const;
  // Returns whether `memory` is device memory that is not managed, so that the CPU cannot read it.
  bool is_device_only(const void* memory) const;
  // These two block until the stream has finished, and throw RunError if CUDA fails.
  void synchronize_stream(void* stream) const;
  void download(void* to, const void* from, std::size_t bytes, void* stream) const;

 private:
  Gpu query_gpu(int ordinal) const;
  int pointer_attribute(const void* memory, int attribute) const;
  std::string device_uuid(int device) const;
  std::string error_text(int status) const;
  void check(int status, const char* action) const;

  SharedLibrary library_{"libcuda.so.1"};
  std::optional<std::string> problem_;
};

}  // namespace gputrain
