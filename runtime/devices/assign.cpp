// Builds a run's Plan from the GPUs that its tasks selected: the ranks, each rank's batch size, and warnings
// about slow setups.
#include "runtime/devices/assign.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/split_gpus.hpp"

namespace gputrain {
namespace {

// Returns each rank's relative share of the batch. devices.shares may list one weight per rank or one per
// GPU.
std::vector<double> share_weights(const Settings& settings, const Plan& plan, std::size_t gpus,
                                  std::span<const double> measured) {
  const DeviceSettings& devices = settings.devices;
  const std::size_t ranks = plan.ranks.size();
  if (!devices.shares.empty() && devices.shares.size() != ranks && devices.shares.size() != gpus) {
    settings.refuse(
        "devices.shares",
        fmt::format("has {}, but the run has {}\ngive one for each, in rank order",
                    counted(std::ssize(devices.shares), "weight"), counted(plan.world_size, "rank")));
  }
  std::vector<double> weights(ranks, 1);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    if (!devices.shares.empty()) weights[rank] = devices.shares[rank * devices.shares.size() / ranks];
    if (devices.measure_shares && plan.ranks[rank].gpu) weights[rank] = nominal_speed(*plan.ranks[rank].gpu);
    if (!measured.empty()) weights[rank] = measured[rank];
  }
  return weights;
}

void divide_batch(const Settings& settings, std::span<const double> weights, Plan& plan) {
  const int passes = settings.train.accumulate;
  if (plan.batch_size / plan.world_size < passes) {
    settings.refuse(
        "train.batch_size",
        fmt::format("is {}, too few for {} with {} each\nraise it to {} or more{}", plan.batch_size,
                    counted(plan.world_size, "rank"), counted(passes, "pass"),
                    std::int64_t{plan.world_size} * passes, passes > 1 ? ", or lower train.accumulate" : ""));
  }
  // A measured share may be rounded up, so that batch norm gets the two samples per pass that it needs.
  const int minimum =
      settings.devices.measure_shares ? std::min(plan.batch_size / plan.world_size / passes, 2) * passes : 0;
  const std::vector<int> batches = apportion(plan.batch_size, weights, minimum);
  for (RankPlan& rank : plan.ranks) {
    rank.batch = batches[rank.rank];
    if (rank.batch >= passes) continue;
    settings.refuse("devices.shares",
                    fmt::format("leaves rank {} with {} for {}\nraise its share or train.batch_size",
                                rank.rank, counted(rank.batch, "sample"), counted(passes, "pass")));
  }
}

void check_memory_limit(const Settings& settings, const Gpu& gpu, std::vector<std::string>& warnings) {
  const std::optional<std::int64_t> limit = rank_memory_limit_mib(settings.devices, gpu);
  if (limit && *limit <= rank_overhead_mib) {
    settings.refuse("devices.memory_limit",
                    fmt::format("leaves a rank {} MiB on {}, and {} are set aside for CUDA itself\nraise it",
                                *limit, label(gpu), rank_overhead_mib));
  }
  if (limit && *limit * settings.devices.ranks_per_gpu > gpu.memory_mib) {
    warnings.push_back(
        fmt::format("devices.memory_limit is more than the {} MiB of {}", gpu.memory_mib, label(gpu)));
  }
}

void add_warnings(const DeviceSettings& settings, const std::vector<Gpu>& gpus,
                  std::vector<std::string>& warnings) {
  const auto differs = [&](const Gpu& gpu) { return gpu.name != gpus.front().name; };
  if (const auto other = std::ranges::find_if(gpus, differs);
      other != gpus.end() && settings.shares.empty() && !settings.measure_shares) {
    warnings.push_back(fmt::format(
        "{} and {} differ but get equal shares, so the slower sets the pace; try --set devices.shares=auto",
        label(gpus.front()), label(*other)));
  }
  for (const Gpu& gpu : gpus) {
    if (gpu.display) warnings.push_back(label(gpu) + " drives a display, which will lag while it trains");
    if (const auto use = find_use(gpu))
      warnings.push_back(fmt::format("{} is {}; they will share its time and memory", label(gpu), *use));
    // An idle GPU lowers its PCIe generation to save power, so only the width is meaningful before training.
    if (gpu.pcie.width > 0 && gpu.pcie.width <= 4) {
      warnings.push_back(
          fmt::format("{} has a PCIe link of x{}, as on a riser or in an external enclosure, which slows the "
                      "start and all-reduce",
                      label(gpu), gpu.pcie.width));
    }
  }
  if (!gpus.empty() && settings.ranks_per_gpu > 1)
    warnings.emplace_back(
        "ranks that share a GPU talk through sockets: this rehearses a run, and is slower than one rank");
}

void append_unique(const std::vector<std::string>& more, std::vector<std::string>& warnings) {
  for (const std::string& warning : more) {
    if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
  }
}

// Lists the GPUs that no rank uses. A GPU that one task did not select may be in use by another task.
void add_unused_gpus(std::span<const TaskDevices> tasks, Plan& plan) {
  std::set<std::pair<std::string, int>> accounted_for;
  for (const RankPlan& rank : plan.ranks) {
    if (rank.gpu && tasks.size() > 1) accounted_for.emplace(rank.host, rank.gpu->index);
  }
  for (const TaskDevices& task : tasks) {
    for (const UnusedGpu& gpu : task.selection.unused) {
      if (tasks.size() == 1)
        plan.unused.push_back(gpu);
      else if (accounted_for.emplace(task.host, gpu.index).second)
        plan.unused.push_back({gpu.index, gpu.reason, task.host});
    }
  }
}

}  // namespace

std::optional<std::int64_t> rank_memory_limit_mib(const DeviceSettings& settings, const Gpu& gpu) {
  if (!settings.memory_limit_bytes && !settings.memory_limit_fraction) return std::nullopt;
  const double mib = settings.memory_limit_bytes
                         ? *settings.memory_limit_bytes / 0x1p20
                         : *settings.memory_limit_fraction * static_cast<double>(gpu.memory_mib);
  return static_cast<std::int64_t>(mib / settings.ranks_per_gpu);
}

std::int64_t tensor_room_mib(const DeviceSettings& settings, const Gpu& gpu, std::int64_t usable_mib) {
  const std::int64_t own = usable_mib / settings.ranks_per_gpu;
  return std::min(own, rank_memory_limit_mib(settings, gpu).value_or(own)) - rank_overhead_mib;
}

std::vector<int> batches_of(const Plan& plan) {
  std::vector<int> batches(plan.ranks.size());
  std::ranges::transform(plan.ranks, batches.begin(), &RankPlan::batch);
  return batches;
}

std::vector<int> apportion(int total, std::span<const double> weights, int minimum) {
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<int> parts;
  std::vector<double> remainders;
  for (const double weight : weights) {
    const double exact = total * (weight / sum);
    parts.push_back(std::max(minimum, static_cast<int>(exact)));
    remainders.push_back(exact - parts.back());
  }
  for (std::int64_t missing = total - std::accumulate(parts.begin(), parts.end(), std::int64_t{0});
       missing != 0; missing += missing > 0 ? -1 : 1) {
    const auto index = missing > 0 ? std::ranges::max_element(remainders) - remainders.begin()
                                   : std::ranges::max_element(parts) - parts.begin();
    parts[index] += missing > 0 ? 1 : -1;
    remainders[index] -= 1;
  }
  return parts;
}

Plan assign_ranks(const Settings& settings, std::span<const TaskDevices> tasks,
                  std::span<const double> measured_speeds) {
  const DeviceSettings& devices = settings.devices;
  Plan plan{.batch_size = settings.train.batch_size, .ranks = split_gpus(tasks, devices.ranks_per_gpu)};
  plan.backend = plan.ranks.front().gpu ? "cuda" : "cpu";
  plan.world_size = static_cast<int>(plan.ranks.size());
  std::vector<Gpu> gpus;
  for (const RankPlan& rank : plan.ranks) {
    if (rank.gpu && std::ranges::count(gpus, rank.gpu->uuid, &Gpu::uuid) == 0) gpus.push_back(*rank.gpu);
  }
  add_unused_gpus(tasks, plan);
  divide_batch(settings, share_weights(settings, plan, gpus.size(), measured_speeds), plan);
  for (const TaskDevices& task : tasks) append_unique(task.selection.warnings, plan.warnings);
  append_unique(idle_allocation_warnings(tasks, plan.ranks), plan.warnings);
  add_warnings(devices, gpus, plan.warnings);
  for (const Gpu& gpu : gpus) check_memory_limit(settings, gpu, plan.warnings);
  if (devices.measure_shares && measured_speeds.empty() && plan.world_size > 1) {
    plan.warnings.emplace_back(
        "the batch shares are provisional: a run measures each rank's speed before it starts");
  }
  return plan;
}

}  // namespace gputrain
