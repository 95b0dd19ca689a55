#include "runtime/devices/local_devices.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "runtime/base/stopwatch.hpp"
#include "runtime/base/task_result.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/placement.hpp"

namespace gputrain {

LocalDevices::LocalDevices(DeviceSettings settings, TaskContext task)
    : settings_(std::move(settings)), task_(std::move(task)), inventory_(query_inventory(settings_)) {
  if (settings_.wait_s && task_.count > 1)
    throw InputError(
        "a run of several tasks cannot wait for GPUs, since each could hold what another run's tasks "
        "wait for\nleave out --wait and devices.wait");
  select_or_queue();
}

Gpu& LocalDevices::known(const std::string& uuid) {
  return *std::ranges::find(inventory_.gpus, uuid, &Gpu::uuid);
}

void LocalDevices::hold(const std::vector<Gpu>& gpus, const ClaimLock& lock) {
  std::erase_if(claims_,
                [&](const auto& claim) { return std::ranges::count(gpus, claim.first, &Gpu::uuid) == 0; });
  for (const Gpu& gpu : gpus) {
    if (!claims_.contains(gpu.uuid))
      claims_[gpu.uuid] = std::make_shared<GpuClaim>(gpu.uuid, settings_.exclusive, ticket_, lock);
  }
}

void LocalDevices::select() {
  if (inventory_.gpus.empty()) {
    devices = describe_task(settings_, inventory_, task_);
    return;
  }
  const ClaimLock lock;
  read_claims(inventory_, ticket_);
  Inventory seen = inventory_;
  for (Gpu& gpu : seen.gpus) {
    if (claims_.contains(gpu.uuid)) forget_use(gpu);
  }
  devices = describe_task(settings_, seen, task_);
  if (task_.count == 1 || devices.selection.is_automatic) hold(devices.selection.gpus, lock);
  why_waiting_.reset();
  places_in_queues_.clear();
}

void LocalDevices::select_or_queue() try {
  for (const auto& option : options_) {
    try {
      settings_ = option.second;
      return select();
    } catch (const DeviceError&) {
      settings_ = options_.begin()->second;
    }
  }
  select();
} catch (const GpusBusy& busy) {
  if (!settings_.wait_s) throw;
  why_waiting_ = busy.what();
  devices = describe_idle_task(settings_, inventory_, task_);
  release();
  std::erase_if(places_in_queues_,
                [&](const auto& place) { return std::ranges::count(busy.wanted, place.first) == 0; });
  for (const std::string& uuid : busy.wanted) {
    if (!places_in_queues_.contains(uuid))
      places_in_queues_[uuid] = std::make_shared<FileDescriptor>(join_queue(uuid, ticket_));
  }
}

void LocalDevices::await(const std::stop_token& stop,
                         const std::function<void(const std::string&)>& on_note) {
  if (why_waiting_ && on_note) on_note("waiting, since " + split(*why_waiting_, '\n').front());
  constexpr double seconds_between_tries = 0.5;
  for (const Stopwatch waited; why_waiting_; refresh(inventory_), select_or_queue()) {
    if (waited.seconds() > *settings_.wait_s)
      throw DeviceError(
          fmt::format("after a wait of {}, {}", human_duration(*settings_.wait_s), *why_waiting_));
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds_between_tries));
    if (stop.stop_requested()) throw StoppedBeforeStart();
  }
}

void LocalDevices::claim_for(const Plan& plan) {
  std::vector<Gpu> gpus;
  for (const RankPlan& rank : plan.ranks) {
    if (rank.task == task_.index && rank.gpu) gpus.push_back(*rank.gpu);
  }
  if (task_.count > 1 && !devices.selection.is_automatic && !inventory_.gpus.empty()) hold(gpus, ClaimLock());
}

// Returns the settings that keep `auto` to GPUs of at least this one's memory, and to as many as then work.
std::optional<DeviceSettings> LocalDevices::narrowed_to(DeviceSettings settings, const Gpu& smallest,
                                                        const Works& works, bool may_fetch) const try {
  settings.min_memory_mib = smallest.memory_mib;
  TaskDevices some = describe_idle_task(settings, inventory_, task_);
  some.host_memory_mib = devices.host_memory_mib;
  std::vector<Gpu>& gpus = some.selection.gpus;
  for (Gpu& gpu : gpus)
    std::tie(gpu.memory_mib, gpu.reserved_mib) = std::tie(smallest.memory_mib, smallest.reserved_mib);
  std::map<bool, std::vector<std::size_t>> counts;
  for (; std::ssize(gpus) >= some.selection.fewest; gpus.pop_back())
    counts[works(some, may_fetch)].push_back(gpus.size());
  if (counts[true].empty()) return std::nullopt;
  if (!counts[false].empty())
    settings.gpus = {fmt::format("auto:{}-{}", counts[true].back(), counts[true].front())};
  return settings;
} catch (const DeviceError&) {
  return std::nullopt;
}

void LocalDevices::keep_to_gpus_that_work(const Works& works) {
  if (devices.selection.fewest == 0) return;
  const Options earlier = options_.empty() ? Options{{settings_.min_memory_mib, settings_}} : options_;
  std::map<std::int64_t, Gpu> by_memory;
  for (const Gpu& gpu : inventory_.gpus) {
    if (gpu.cuda_ordinal && gpu.memory_mib >= earlier.begin()->first) by_memory.emplace(gpu.memory_mib, gpu);
  }
  const bool are_alike = by_memory.size() < 2;
  const auto most = std::ssize(describe_idle_task(settings_, inventory_, task_).selection.gpus);
  if (are_alike && (most == devices.selection.fewest || (!is_waiting() && works(devices, true)))) return;
  for (const bool may_fetch : std::set{are_alike, true}) {
    Options narrowed;
    for (const auto& [mib, gpu] : by_memory) {
      const auto option = narrowed_to(std::prev(earlier.upper_bound(mib))->second, gpu, works, may_fetch);
      if (option) narrowed.emplace(mib, *option);
    }
    if (narrowed.empty()) continue;
    options_ = narrowed;
    try {
      return select_or_queue();
    } catch (const GpusBusy&) {
      if (may_fetch) throw;
    }
  }
}

// Returns the UUID of an idle GPU, which it has claimed.
std::optional<std::string> LocalDevices::take_spare() try {
  DeviceSettings one_more = settings_;
  one_more.gpus = {"auto"};
  const ClaimLock lock;
  read_claims(inventory_, ticket_);
  std::string uuid = describe_task(one_more, inventory_, task_).selection.gpus.at(0).uuid;
  claims_[uuid] = std::make_shared<GpuClaim>(uuid, settings_.exclusive, ticket_, lock);
  return uuid;
} catch (const DeviceError&) {
  return std::nullopt;
}

void LocalDevices::replace_failed(const std::optional<Recheck>& recheck) {
  Selection& selection = devices.selection;
  if (selection.gpus.empty()) return;
  refresh(inventory_);

  const auto try_out = [&](Gpu& gpu) {
    if (recheck && !gpu.error) gpu.error = find_fault(gpu, recheck->timeout_s);
    return !gpu.error;
  };
  std::vector<std::future<bool>> trials;
  for (const Gpu& gpu : selection.gpus)
    trials.push_back(std::async(std::launch::async, try_out, std::ref(known(gpu.uuid))));
  std::vector<std::string> uuids;
  std::vector<std::string> distrusted;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    const std::string& uuid = selection.gpus[i].uuid;
    if (trials[i].get()) (recheck && recheck->distrusted.contains(uuid) ? distrusted : uuids).push_back(uuid);
  }
  while (selection.is_automatic && uuids.size() < selection.gpus.size()) {
    const std::optional<std::string> spare = take_spare();
    if (!spare) break;
    if (try_out(known(*spare))) uuids.push_back(*spare);
  }
  for (const std::string& uuid : distrusted) {
    if (std::ssize(uuids) < recheck->fewest)
      uuids.push_back(uuid);
    else
      known(uuid).error = "it has failed in this run";
  }

  for (const Gpu& gpu : selection.gpus) {
    if (const auto& error = known(gpu.uuid).error)
      selection.unused.push_back({gpu.index, "was given up: " + *error});
  }
  selection.gpus.clear();
  const ClaimLock lock;
  read_claims(inventory_, ticket_);
  for (const std::string& uuid : uuids) {
    Gpu& gpu = selection.gpus.emplace_back(known(uuid));
    if (claims_.contains(uuid)) {
      gpu.claim = Claim::none;
      gpu.claimants.clear();
    }
    std::erase_if(selection.unused, [&](const UnusedGpu& unused) { return unused.index == gpu.index; });
  }
  if (task_.count == 1 || selection.is_automatic) hold(selection.gpus, lock);
}

LocalDevices LocalDevices::moved_to(const Selectors& gpus, const Works& works, double timeout_s) const try {
  LocalDevices moved = *this;
  moved.options_.clear();
  moved.settings_.gpus = gpus;
  moved.settings_.wait_s.reset();
  refresh(moved.inventory_);
  moved.select();
  moved.keep_to_gpus_that_work(works);
  for (const Gpu& gpu : moved.devices.selection.gpus) {
    if (claims_.contains(gpu.uuid)) continue;
    if (const std::optional<std::string> fault = find_fault(gpu, timeout_s))
      throw DeviceError(fmt::format("{} does not work: {}\nname other GPUs", label(gpu), printable(*fault)));
  }
  return moved;
} catch (const GpusBusy& busy) {
  throw DeviceError(split(busy.what(), '\n').front() + "\n`gputrain devices` shows which GPUs are idle");
}

LocalDevices LocalDevices::part(std::size_t first, std::size_t count,
                                const std::string& why_not_the_others) const {
  LocalDevices part = *this;
  Selection& selection = part.devices.selection;
  selection.fewest = 0;
  selection.gpus.clear();
  for (std::size_t i = 0; i < devices.selection.gpus.size(); ++i) {
    const Gpu& gpu = devices.selection.gpus[i];
    if (i >= first && i < first + count) {
      selection.gpus.push_back(gpu);
    } else {
      selection.unused.push_back({gpu.index, why_not_the_others});
      part.claims_.erase(gpu.uuid);
    }
  }
  return part;
}

}  // namespace gputrain
