#include "runtime/report/diagnosis.hpp"

#include <algorithm>

#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/peaks.hpp"
#include "runtime/devices/usability.hpp"

namespace gputrain {
namespace {

// A run whose steps took less than this in total is too short to diagnose.
constexpr double min_total_ms = 250;
// A cost or condition is reported if it takes more than this fraction of the time.
constexpr double notable_fraction = 0.2;
// Launching a kernel and waiting for it takes a few microseconds, however little work it does.
constexpr double min_us_per_op = 10;
// A GPU at its power limit is normal, and is reported only if its clock falls below this fraction of the
// maximum.
constexpr double throttled_clock_fraction = 0.6;

// Returns a rank's step time without the time that it spends on other ranks.
double work_ms(const WorkerResult& outcome) {
  return outcome.split.compute + outcome.split.data + outcome.split.host;
}

// Applies each rule to the ranks' measurements, and reports each cause at most once.
class Diagnoser {
 public:
  Diagnoser(const Plan& plan, std::span<const WorkerResult> outcomes, int cpu_cores, nn::DType exchange)
      : plan_(plan), outcomes_(outcomes), cpu_cores_(cpu_cores), exchange_(exchange) {}

  std::vector<Finding> run() {
    for (const RankPlan& rank : plan_.ranks) {
      const WorkerResult& outcome = outcomes_[rank.rank];
      if (rank.gpu && outcome.conditions) check_gpu(*rank.gpu, *outcome.conditions);
      check_host(outcome);
      check_loading(outcome);
    }
    check_rank_waits();
    if (findings_.empty() && plan_.backend == "cuda") check_workload_size();
    return std::move(findings_);
  }

 private:
  void check_gpu(const Gpu& gpu, const GpuConditions& observed) {
    const auto own_ranks =
        std::ranges::count_if(plan_.ranks, [&](const RankPlan& rank) { return rank.gpu->uuid == gpu.uuid; });
    if (observed.mean_processes > static_cast<double>(own_ranks) + notable_fraction) {
      add("shared_gpu",
          label(gpu) + " was shared with another process; `gputrain devices` shows who uses it");
    }
    const std::string clock =
        fmt::format("{} ran at {:.0f} of {} MHz", label(gpu), observed.mean_clock_mhz, gpu.clock_mhz);
    if (observed.part_slowed_by_heat > notable_fraction) {
      add("throttling", clock + " to protect itself; check its cooling and power supply");
    } else if (observed.part_slowed_by_power > notable_fraction &&
               observed.mean_clock_mhz < throttled_clock_fraction * gpu.clock_mhz) {
      add("throttling",
          clock + " at its power limit; `nvidia-smi -q -d POWER` shows whether that was lowered");
    }
    // A slow link matters only if the gradient exchange is slow, because nothing else crosses the link once
    // the data is on the GPU.
    const bool is_link_slow =
        observed.pcie.width > 0 && !is_integrated(gpu) &&
        (observed.pcie.width <= 4 || 2 * gb_per_s(observed.pcie) < gb_per_s(gpu.best_pcie));
    if (is_link_slow && is_exchange_slow()) {
      add("pcie_link", fmt::format("{} has a PCIe {}.0 x{} link, of {:.1f} GB/s; use a full slot, not a "
                                   "riser or an external enclosure{}",
                                   label(gpu), observed.pcie.generation, observed.pcie.width,
                                   gb_per_s(observed.pcie), suggest_bf16()));
    }
  }

  void check_host(const WorkerResult& outcome) {
    if (plan_.backend == "cpu" && cpu_cores_ < plan_.world_size) {
      add("too_few_cpu_cores", fmt::format("{} shared {}; use fewer ranks", counted(plan_.world_size, "rank"),
                                           counted(cpu_cores_, "CPU core")));
    }
    // A shared GPU is not blamed on the CPU: another process's time slice also appears as idle time between
    // steps.
    if (plan_.backend == "cpu" || !is_notable(outcome.split.host, outcome) || has("shared_gpu")) return;
    // Every step is followed by a gap of about this length.
    if (outcome.split.host * 1000 < 2 * min_us_per_op) return;
    add("too_few_cpu_cores",
        fmt::format("a GPU waited for its worker {} of the time; each rank needs a CPU core that nothing "
                    "else uses, and the run had {} for {}",
                    percent(outcome.split.host, outcome), cpu_cores_, counted(plan_.world_size, "rank")));
  }

  void check_loading(const WorkerResult& outcome) {
    if (!is_notable(outcome.split.data, outcome) || outcome.split.data * 1000 < 2 * min_us_per_op) return;
    add("data_loading",
        fmt::format("loading the batch took {} of a step; store the inputs as bytes, at the size that the "
                    "model needs, or give a run that streams them more than its {}",
                    percent(outcome.split.data, outcome), counted(cpu_cores_, "CPU core")));
  }

  void check_rank_waits() {
    const auto [fastest, slowest] = std::ranges::minmax_element(outcomes_, {}, work_ms);
    if (is_notable(work_ms(*slowest) - work_ms(*fastest), *slowest)) {
      const RankPlan& rank = plan_.ranks[slowest - outcomes_.begin()];
      add("slower_rank", fmt::format("rank {} on {} took {:.3g} ms a step where another took {:.3g}; "
                                     "devices.shares can give it less of the batch",
                                     rank.rank, rank.gpu ? label(*rank.gpu) : "the CPU", work_ms(*slowest),
                                     work_ms(*fastest)));
    }
    if (is_exchange_slow() && !has("pcie_link") && !has("too_few_cpu_cores")) {
      add("gradient_exchange",
          fmt::format("exchanging gradients took {} of a step; use a larger batch or fewer ranks{}",
                      percent(slowest->split.ranks, *slowest), suggest_bf16()));
    }
  }

  void check_workload_size() {
    const WorkerResult& outcome = *std::ranges::max_element(outcomes_, {}, work_ms);
    const double us_per_op = 1000 * outcome.split.compute / static_cast<double>(outcome.ops_per_step);
    if (us_per_op >= min_us_per_op) return;
    add("too_small",
        fmt::format("the model or batch is too small to fill the GPU: its ops take {:.1f} microseconds each, "
                    "much of it to start; a larger batch gives more samples/s",
                    us_per_op));
  }

  // The slowest rank waits for no other, so its time in the exchange is the cost of the exchange itself.
  bool is_exchange_slow() const {
    const WorkerResult& slowest = *std::ranges::max_element(outcomes_, {}, work_ms);
    return is_notable(slowest.split.ranks, slowest);
  }

  const char* suggest_bf16() const {
    return exchange_ == nn::DType::f32 ? ", or halve the bytes with train.exchange: bf16" : "";
  }

  static bool is_notable(double ms, const WorkerResult& outcome) {
    return ms > notable_fraction * outcome.step_ms;
  }
  static std::string percent(double ms, const WorkerResult& outcome) {
    return fmt::format("{:.0f}%", 100 * ms / outcome.step_ms);
  }
  bool has(const std::string& cause) const {
    return std::ranges::count(findings_, cause, &Finding::cause) > 0;
  }

  void add(const std::string& cause, const std::string& explanation) {
    if (!has(cause)) findings_.push_back({cause, explanation});
  }

  const Plan& plan_;
  std::span<const WorkerResult> outcomes_;
  int cpu_cores_;
  nn::DType exchange_;
  std::vector<Finding> findings_;
};

}  // namespace

StepSplit split_of_run(std::span<const WorkerResult> outcomes) {
  return std::ranges::max_element(outcomes, {},
                                  [](const WorkerResult& outcome) { return outcome.split.ranks; })
      ->split;
}

std::vector<Finding> diagnose(const Plan& plan, std::span<const WorkerResult> outcomes, int cpu_cores,
                              nn::DType exchange) {
  if (outcomes.front().step_ms * static_cast<double>(outcomes.front().steps) < min_total_ms) return {};
  return Diagnoser(plan, outcomes, cpu_cores, exchange).run();
}

}  // namespace gputrain
