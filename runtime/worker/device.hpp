// The device that a worker computes on: the CPU, or the one GPU assigned to it.
#pragma once

#include <memory>
#include <optional>

#include "nn/graph/graph.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/messages.hpp"
#include "runtime/worker/worker_status.hpp"

namespace gputrain {

class Device {
 public:
  virtual ~Device() = default;

  virtual std::unique_ptr<nn::Backend> make_backend(const nn::Graph& graph, bool tf32) = 0;
  // Returns whether the device executes steps while the calling thread continues.
  virtual bool is_asynchronous() const = 0;
  // Samples the GPU memory in use, and returns the highest value so far. Returns nothing on the CPU, or if
  // NVML cannot tell.
  virtual std::optional<std::int64_t> peak_mib() = 0;
  // These bracket a period in which the GPU's clocks and load are sampled. The CPU has nothing to report.
  virtual void start_watching() {}
  virtual std::optional<GpuConditions> stop_watching() { return std::nullopt; }
  // Returns a clause that says how much memory there was, for the message about this error.
  virtual std::string describe_room(const nn::OutOfMemory& error) const = 0;
  // Returns the rate for which the buckets of gradients are to be sized. It is the same on all ranks.
  virtual double link_gb_per_s() const = 0;
};

// Every rank must open its device at the same point, since that also sets up the collectives.
std::unique_ptr<Device> open_cpu(const WorkerJob& job, Group& group, WorkerStatus& status);
std::unique_ptr<Device> open_gpu(const WorkerJob& job, const Settings& settings, const Group& group,
                                 WorkerStatus& status);

// Returns the versions of the loaded libraries, such as "CUDA 13.0, cuBLAS 13.1.0, cuDNN 9.19.0, NCCL
// 2.28.9".
std::string gpu_library_versions();

}  // namespace gputrain
