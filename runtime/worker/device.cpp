// Implements the Device for the CPU.
#include "runtime/worker/device.hpp"

#include <thread>

#include "nn/cpu/cpu_backend.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

class CpuDevice : public Device {
 public:
  CpuDevice(const WorkerJob& job, Group& group, WorkerStatus& status)
      : job_(job), collective_(&group), status_(status) {
    // The CPU overlaps nothing with its exchanges, so it only waits.
    const auto wait = [](const nn::Link& link, const nn::ExchangeSpec& spec, void* /*values*/,
                         void* /*stream*/) {
      std::this_thread::sleep_for(std::chrono::duration<double>(link.seconds(spec)));
    };
    if (job.emulation) collective_ = &emulated_.emplace(*job.emulation, wait);
  }

  std::unique_ptr<nn::Backend> make_backend(const nn::Graph& graph, bool /*tf32*/) override {
    return make_cpu_backend(graph, {job_.threads, collective_, [this] { ++status_.progress; }});
  }
  bool is_asynchronous() const override { return false; }
  std::optional<std::int64_t> peak_mib() override { return std::nullopt; }

  std::string describe_room(const nn::OutOfMemory& error) const override {
    return "this machine has " + human_bytes(static_cast<double>(error.available));
  }
  double link_gb_per_s() const override { return collective_->gb_per_s(); }

 private:
  const WorkerJob& job_;
  std::optional<EmulatedCollective> emulated_;
  nn::Collective* collective_;
  WorkerStatus& status_;
};

}  // namespace

std::unique_ptr<Device> open_cpu(const WorkerJob& job, Group& group, WorkerStatus& status) {
  return std::make_unique<CpuDevice>(job, group, status);
}

}  // namespace gputrain
