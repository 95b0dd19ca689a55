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
  // Returns the message for the user about an out-of-memory error on this device.
  virtual std::string explain(const nn::OutOfMemory& error) const = 0;
};

// Every rank must open its device at the same point, since that also sets up the collectives.
std::unique_ptr<Device> open_cpu(const WorkerJob& job, const Settings& settings, Group& group,
                                 WorkerStatus& status);
std::unique_ptr<Device> open_gpu(const WorkerJob& job, const Settings& settings, const Group& group,
                                 WorkerStatus& status);

// Returns the versions of the loaded libraries, such as "CUDA 13.0, cuBLAS 13.1.0, cuDNN 9.19.0, NCCL
// 2.28.9".
std::string gpu_library_versions();

// Formats an out-of-memory error, and suggests a train.accumulate that would fit. `availability` is a clause
// that says how much memory there is.
std::string format_out_of_memory(const nn::OutOfMemory& error, const std::string& availability, int passes,
                                 int rank_batch);

}  // namespace gputrain
