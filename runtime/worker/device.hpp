// The device that a worker computes on, which is the CPU or the one GPU assigned to it, and the status in
// which it reports progress.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "nn/graph/backend.hpp"
#include "nn/graph/graph.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/messages.hpp"

namespace gputrain {

// What a worker is doing. Its training thread and its device write it, and the heartbeat thread reads it.
struct WorkerStatus {
  std::stop_token stop;  // Set when the run is asked to stop with a checkpoint.
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
  std::function<void(const std::string&)> note = [](const std::string& /*for_the_user*/) {};
  std::atomic<Heartbeat::Activity> activity = Heartbeat::starting;
  // These two have the same meaning as in Heartbeat.
  std::atomic<std::int64_t> step = 0, progress = 0;
  std::atomic<const nn::Collective*> collective = nullptr;  // The heartbeat thread checks it for failures.

  // Returns the earlier activity.
  Heartbeat::Activity begin(Heartbeat::Activity next) {
    ++progress;
    return activity.exchange(next);
  }
};

// Stands in for the other ranks of a run, for `gputrain bench --emulate`. It exchanges nothing.
class EmulatedCollective : public nn::Collective {
 public:
  // Keeps the device as busy as that exchange would.
  using Occupy = std::function<void(const nn::Link&, const nn::ExchangeSpec&, void* values, void* stream)>;

  EmulatedCollective(const Emulation& emulation, Occupy occupy)
      : emulation_(emulation), occupy_(std::move(occupy)) {}

  void exchange(const nn::ExchangeSpec& spec, void* values, void* stream) override {
    if (!emulation_.is_instant) occupy_(emulation_.link, spec, values, stream);
  }
  double gb_per_s() const override { return emulation_.link.gb_per_s; }

 private:
  Emulation emulation_;
  Occupy occupy_;
};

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

// Gives the recipe the rate of the device's link, and settles `train.exchange: auto`. All ranks call this.
void fit_to_link(nn::Recipe& recipe, const Settings& settings, const WorkerJob& job, const Device& device,
                 const Group& group);

// Allocates the host's memory for offloaded frozen weights, of which the ranks of a node keep one copy. All
// ranks of the group must call the result together, for the same number of bytes.
nn::OffloadAllocator offload_allocator(const Group& group, int threads, std::atomic<std::int64_t>& progress);

// Every rank must open its device at the same point, since that also sets up the collectives.
std::unique_ptr<Device> open_cpu(const WorkerJob& job, Group& group, WorkerStatus& status);
std::unique_ptr<Device> open_gpu(const WorkerJob& job, const Settings& settings, const Group& group,
                                 WorkerStatus& status);

// Returns the versions of the loaded libraries, such as "CUDA 13.0, cuBLAS 13.1.0, cuDNN 9.19.0, NCCL
// 2.28.9".
std::string gpu_library_versions();

}  // namespace gputrain
