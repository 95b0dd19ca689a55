// Implements the Device for the CPU, and the out-of-memory message that all devices share.
#include "runtime/worker/device.hpp"

#include <fmt/format.h>

#include <cmath>

#include "nn/cpu/cpu_backend.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

class CpuDevice : public Device {
 public:
  CpuDevice(const WorkerJob& job, const Settings& settings, Group& group, WorkerStatus& status)
      : job_(job), passes_(settings.train.accumulate), group_(group), status_(status) {}

  std::unique_ptr<nn::Backend> make_backend(const nn::Graph& graph, bool /*tf32*/) override {
    return make_cpu_backend(graph, {job_.threads, &group_, [this] { ++status_.progress; }});
  }
  bool is_asynchronous() const override { return false; }
  std::optional<std::int64_t> peak_mib() override { return std::nullopt; }

  std::string explain(const nn::OutOfMemory& error) const override {
    return format_out_of_memory(error,
                                "this machine has " + human_bytes(static_cast<double>(error.available)),
                                passes_, job_.batches[job_.rank]);
  }

 private:
  const WorkerJob& job_;
  int passes_;
  Group& group_;
  WorkerStatus& status_;
};

}  // namespace

std::unique_ptr<Device> open_cpu(const WorkerJob& job, const Settings& settings, Group& group,
                                 WorkerStatus& status) {
  return std::make_unique<CpuDevice>(job, settings, group, status);
}

std::string format_out_of_memory(const nn::OutOfMemory& error, const std::string& availability, int passes,
                                 int rank_batch) {
  const auto activations = static_cast<double>(error.for_activations);
  const double fixed = static_cast<double>(error.needed) - activations;
  // A tenth is kept for library workspaces.
  const double activation_budget = 0.9 * (static_cast<double>(error.available) - fixed);
  const double passes_needed =
      activation_budget > 0 ? std::ceil(passes * activations / activation_budget) : INFINITY;
  const std::string remedy =
      passes_needed <= rank_batch
          ? fmt::format("try --set train.accumulate={:.0f}, which computes the same batch in more passes",
                        passes_needed)
          : "train.accumulate cannot make that fit: free some memory, or use less data or a smaller model";
  return fmt::format(
      "out of memory: the step needs {}, and {}\nactivations take {}, and the weights, optimizer and data "
      "{}\n{}",
      human_bytes(static_cast<double>(error.needed)), availability, human_bytes(activations),
      human_bytes(fixed), remedy);
}

}  // namespace gputrain
