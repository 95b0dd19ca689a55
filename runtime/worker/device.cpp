// Implements the Device for the CPU, and what all devices share.
#include "runtime/worker/device.hpp"

#include <thread>

#include "nn/cpu/cpu_backend.hpp"
#include "nn/step/memory_estimate.hpp"
#include "nn/step/overlap.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

class CpuDevice : public Device {
 public:
  CpuDevice(const WorkerJob& job, Group& group, WorkerStatus& status)
      : job_(job), group_(group), collective_(&group), status_(status) {
    // The CPU overlaps nothing with its exchanges, so it only waits.
    const auto wait = [](const nn::Link& link, const nn::ExchangeSpec& spec, void* /*values*/,
                         void* /*stream*/) {
      std::this_thread::sleep_for(std::chrono::duration<double>(link.seconds(spec)));
    };
    if (job.emulation) collective_ = &emulated_.emplace(*job.emulation, wait);
  }

  std::unique_ptr<nn::Backend> make_backend(const nn::Graph& graph, bool /*tf32*/) override {
    return make_cpu_backend(graph, {job_.threads, collective_, [this] { ++status_.progress; },
                                    offload_allocator(group_, job_.threads, status_.progress)});
  }
  bool is_asynchronous() const override { return false; }
  std::optional<std::int64_t> peak_mib() override { return std::nullopt; }

  std::string describe_room(const nn::OutOfMemory& error) const override {
    return "this machine has " + human_bytes(error.available);
  }
  double link_gb_per_s() const override { return collective_->gb_per_s(); }

 private:
  const WorkerJob& job_;
  const Group& group_;
  std::optional<EmulatedCollective> emulated_;
  nn::Collective* collective_;
  WorkerStatus& status_;
};

}  // namespace

void fit_to_link(nn::Recipe& recipe, const Settings& settings, const WorkerJob& job, const Device& device,
                 const Group& group) {
  recipe.ranks.gb_per_s = device.link_gb_per_s();
  if (settings.train.exchange || !job.gpu || !recipe.trains || recipe.compute_type != nn::DType::bf16 ||
      recipe.ranks.count() == 1 || hides_exchange(recipe, nn::DType::f32))
    return;
  // The rounded gradients take memory for which the plan has not allowed.
  recipe.ranks.gradient_type = nn::DType::bf16;
  const bool fits = std::cmp_less(estimate_memory(recipe).total() >> 20, job.gpu->room_mib);
  if (job.emulation ? !fits : group.largest(fits ? 0 : 1) > 0) recipe.ranks.gradient_type = nn::DType::f32;
}

std::unique_ptr<Device> open_cpu(const WorkerJob& job, Group& group, WorkerStatus& status) {
  return std::make_unique<CpuDevice>(job, group, status);
}

}  // namespace gputrain
