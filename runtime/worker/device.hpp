// What a worker computes on: the CPU, or the one GPU that it was given.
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
  // Whether steps run while the host goes on.
  virtual bool is_asynchronous() const = 0;
  // Looks once more, and returns the most seen. Empty on the CPU, and where NVML cannot tell.
  virtual std::optional<std::int64_t> peak_mib() = 0;
  // The second returns what was seen since the first; nothing on the CPU.
  virtual void start_watching() {}
  virtual std::optional<GpuConditions> stop_watching() { return std::nullopt; }
  virtual std::string explain(const nn::OutOfMemory& error) const = 0;
};

// Every rank calls one at the same point, since it also joins them.
std::unique_ptr<Device> open_cpu(const Job& job, const Settings& settings, Group& group,
                                 WorkerStatus& status);
std::unique_ptr<Device> open_gpu(const Job& job, const Settings& settings, const Group& group,
                                 WorkerStatus& status);

// Such as "CUDA 13.0, cuBLAS 13.1.0, cuDNN 9.19.0, NCCL 2.28.9", as loaded.
std::string gpu_library_versions();

// What was needed, what there is, and the `accumulate` that would fit.
std::string explain_shortage(const nn::OutOfMemory& error, const std::string& what_there_is, int passes,
                             int rank_batch);

}  // namespace gputrain
