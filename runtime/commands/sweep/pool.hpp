// Divides the selected GPUs or CPU ranks into lanes, each of which trains one run at a time.
#pragma once

#include <fmt/ranges.h>

#include <set>

#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/local_devices.hpp"

namespace gputrain {

struct Lane {
  LocalDevices local;
  int ranks_per_gpu = 1;
  std::optional<std::string> memory_limit;  // Its part of a GPU that several lanes share.
  int fewest_gpus = 0;                      // It takes no more runs once it has fewer.
  bool has_crashed = false;  // True once a run has crashed here, although the GPUs then passed their trial.

  // Returns the config with this lane's devices in place of the pool's.
  Config place(Config config) const {
    if (fewest_gpus == 0) return config.set("devices.cpu", std::to_string(local.devices.cpu_ranks));
    if (memory_limit) config.set_text("devices.memory_limit", *memory_limit);
    return config.set_text("devices.gpus", fmt::format("{}", fmt::join(uuids(), ",")))
        .set("devices.ranks_per_gpu", std::to_string(ranks_per_gpu));
  }

  std::vector<std::string> uuids() const { return transformed(local.devices.selection.gpus, &Gpu::uuid); }
  // Returns the memory and the compute capability of each GPU. Lanes in which those are equal can train the
  // same runs.
  using Kind = std::multiset<std::pair<std::int64_t, int>>;
  Kind kind() const {
    Kind cards;
    for (const Gpu& gpu : local.devices.selection.gpus) cards.emplace(gpu.memory_mib, gpu.compute_capability);
    return cards;
  }
  bool is_lost() const { return std::ssize(uuids()) < fewest_gpus; }

  // A lane whose driver no longer answers is lost.
  void check_gpus(const std::optional<Recheck>& recheck) try {
    local.replace_failed(recheck);
  } catch (const Error&) {
    local.devices.selection.gpus.clear();
  }

  // Returns why the lane must not start a run now, as far as the last check has shown.
  // Lanes that share a GPU cannot tell each other's workers from other programs. A GPU shows a claim only if
  // another run took it after the lane had released it.
  std::optional<std::string> why_busy(const DeviceSettings& settings) const {
    const bool wants_idle_gpus = settings.wait_s || local.devices.selection.is_automatic;
    for (const Gpu& gpu : local.devices.selection.gpus) {
      const bool is_taken = gpu.claim == Claim::exclusive || (gpu.claim == Claim::shared && wants_idle_gpus);
      if (const auto use = find_use(gpu); use && !memory_limit && (settings.exclusive || is_taken))
        return label(gpu) + " is " + *use;
    }
    return std::nullopt;
  }
};

struct Pool {
  std::vector<Lane> lanes;
  std::vector<std::string> notes;
};

inline std::string part_of_memory_limit(const DeviceSettings& settings, int parts) {
  if (settings.memory_limit_bytes)
    return fmt::format("{:.0f}MiB", *settings.memory_limit_bytes / 0x1p20 / parts);
  return fmt::format("{:.2f}%", 100 * settings.memory_limit_fraction.value_or(1) / parts);
}

// The lanes share the claims of `local`. Throws InputError.
inline Pool divide_into_lanes(const LocalDevices& local, const Settings& settings, int ranks_per_run) {
  const auto gpus = static_cast<int>(local.devices.selection.gpus.size());
  const int per_gpu = settings.devices.ranks_per_gpu;
  const int ranks = gpus > 0 ? gpus * per_gpu : local.devices.cpu_ranks;
  if (ranks_per_run < 1 || ranks_per_run > ranks)
    throw InputError(fmt::format(
        "--ranks-per-run is {}, and the selected devices have {}\nchange it, or select more with {}",
        ranks_per_run, counted(ranks, "rank"), gpus > 0 ? "--gpus" : "--cpu"));
  if (gpus > 0 && ranks_per_run % per_gpu != 0 && per_gpu % ranks_per_run != 0)
    settings.refuse("devices.ranks_per_gpu", "and --ranks-per-run do not divide evenly\nchange one of them");

  Pool pool{.notes = local.devices.selection.warnings};
  const int lanes = ranks / ranks_per_run;
  for (int index = 0; index < lanes; ++index) {
    Lane& lane = pool.lanes.emplace_back(Lane{local, std::min(per_gpu, ranks_per_run)});
    if (gpus > 0) {
      const int count = ranks_per_run / lane.ranks_per_gpu;
      lane.local = local.part(index * ranks_per_run / per_gpu, count, "is left to the sweep's other runs");
      lane.fewest_gpus = std::min(count, settings.devices.min_gpus);
      // A CPU run keeps all its threads, since its result depends on their number.
      lane.local.devices.core_count = std::max(1, local.devices.core_count / lanes);
      if (per_gpu > ranks_per_run)
        lane.memory_limit = part_of_memory_limit(settings.devices, per_gpu / ranks_per_run);
    }
    TaskDevices& devices = lane.local.devices;
    devices.cpu_ranks = ranks_per_run;
    devices.granted_gpus.reset();
    devices.granted_nodes = 1;
  }
  if (const int spare = ranks % ranks_per_run; spare > 0)
    pool.notes.push_back(
        fmt::format("runs of {} ranks leave {} of the {} selected unused", ranks_per_run, spare, ranks));
  if (local.devices.granted_nodes > 1)
    pool.notes.emplace_back("a sweep uses only this node of the job; `gputrain submit --sweep` uses many");
  return pool;
}

}  // namespace gputrain
