#include "runtime/commands/sweep/pool.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>

#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"

namespace gputrain {
namespace {

// A GPU stays claimed until the last lane on it has no more to do, so each lane has its own descriptor.
void give_gpus(const LocalDevices& pool, std::size_t first, std::size_t count, Lane& lane) {
  Selection& selection = lane.devices.selection;
  selection.gpus.clear();
  for (std::size_t i = 0; i < pool.devices.selection.gpus.size(); ++i) {
    const Gpu& gpu = pool.devices.selection.gpus[i];
    if (i < first || i >= first + count) {
      selection.unused.push_back({gpu.index, "is left to the sweep's other runs"});
      continue;
    }
    selection.gpus.push_back(gpu);
    lane.claims.emplace_back(fcntl(pool.claims.at(i).get(), F_DUPFD_CLOEXEC, 0));
  }
}

std::string part_of_memory_limit(const DeviceSettings& settings, int parts) {
  if (settings.memory_limit_bytes)
    return fmt::format("{:.0f}MiB", *settings.memory_limit_bytes / 0x1p20 / parts);
  return fmt::format("{:.2f}%", 100 * settings.memory_limit_fraction.value_or(1) / parts);
}

}  // namespace

Config Lane::place(Config config) const {
  if (devices.selection.gpus.empty()) return config.set("devices.cpu", std::to_string(devices.cpu_ranks));
  const std::vector<std::string> uuids = transformed(devices.selection.gpus, &Gpu::uuid);
  if (memory_limit) config.set_text("devices.memory_limit", *memory_limit);
  return config.set_text("devices.gpus", fmt::format("{}", fmt::join(uuids, ",")))
      .set("devices.ranks_per_gpu", std::to_string(ranks_per_gpu));
}

Pool claim_pool(Settings settings, int ranks_per_run) {
  settings.devices.is_pool = ranks_per_run <= settings.devices.ranks_per_gpu;
  const LocalDevices local = select_local_devices(settings, {});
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
    Lane& lane = pool.lanes.emplace_back(Lane{local.devices, std::min(per_gpu, ranks_per_run)});
    lane.devices.cpu_ranks = ranks_per_run;
    lane.devices.granted_gpus.reset();
    lane.devices.granted_nodes = 1;
    // A CPU run keeps all its threads, since its result depends on their number.
    if (gpus == 0) continue;
    lane.devices.core_count = std::max(1, local.devices.core_count / lanes);
    if (per_gpu > ranks_per_run)
      lane.memory_limit = part_of_memory_limit(settings.devices, per_gpu / ranks_per_run);
    give_gpus(local, index * ranks_per_run / per_gpu, ranks_per_run / lane.ranks_per_gpu, lane);
  }
  if (const int spare = ranks % ranks_per_run; spare > 0)
    pool.notes.push_back(
        fmt::format("runs of {} ranks leave {} of the {} selected unused", ranks_per_run, spare, ranks));
  if (local.devices.granted_nodes > 1)
    pool.notes.emplace_back("a sweep uses only this node of the job; `gputrain submit --sweep` uses many");
  return pool;
}

}  // namespace gputrain
