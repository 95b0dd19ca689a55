// The devices that one task holds. It waits for them, replaces those that fail, and exchanges them on
// request.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <stop_token>

#include "runtime/devices/claims.hpp"
#include "runtime/devices/placement.hpp"

namespace gputrain {

// What a task is to do about its GPUs after a failure.
struct Recheck {
  double timeout_s = 0;  // The value of train.timeout.
  // These UUIDs are given up even if they pass their trial, unless that leaves fewer GPUs than `fewest`.
  std::set<std::string> distrusted;
  int fewest = 0;
};

// A GPU stays claimed until every copy that has it is destroyed. Whatever happens later, only GPUs that the
// task was allowed at the start are chosen. Every function throws InputError or DeviceError.
class LocalDevices {
 public:
  LocalDevices() = default;
  // The GPUs are claimed at once if the task is alone or chose them with `auto`. Other tasks may have to
  // share out their selection, so they call claim_for once the plan is known. With devices.wait, busy GPUs
  // are only queued for, and `await` has to follow. Until then, `devices` is what idle GPUs would give.
  LocalDevices(DeviceSettings settings, TaskContext task);

  // Returns once the GPUs are claimed. Throws StoppedBeforeStart if a stop is requested before that.
  void await(const std::stop_token& stop, const std::function<void(const std::string&)>& on_note);
  bool is_waiting() const { return why_waiting_.has_value(); }
  void claim_for(const Plan& plan);

  // Returns whether a run can train on such devices. Unless `may_fetch`, it has to keep whole weights on
  // each.
  using Works = std::function<bool(const TaskDevices&, bool may_fetch)>;
  // Keeps `auto` to the sizes and numbers of GPUs that work, if any do. It counts on fetched weights only if
  // larger GPUs that could do without cannot be had. `await` has to follow.
  void keep_to_gpus_that_work(const Works& works);

  // Reads the state of the GPUs again, and gives up those that are lost. `auto` takes idle ones in their
  // place. With `recheck`, each GPU also has to pass a trial. None may be left.
  void replace_failed(const std::optional<Recheck>& recheck);

  // Returns a new selection, in which the GPUs that this one holds count as idle. The others have to pass a
  // trial.
  LocalDevices moved_to(const Selectors& gpus, const Works& works, double timeout_s) const;
  // Returns a copy that has only these consecutive GPUs of the selection.
  LocalDevices part(std::size_t first, std::size_t count, const std::string& why_not_the_others) const;

  bool has_lost_gpu() const { return std::ranges::any_of(inventory_.gpus, is_lost); }
  // Gives up the claims, which `replace_failed` takes again.
  void release() { claims_.clear(); }

  TaskDevices devices;

 private:
  void select();
  void select_or_queue();
  void hold(const std::vector<Gpu>& gpus, const ClaimLock& lock);
  std::optional<DeviceSettings> narrowed_to(DeviceSettings settings, const Gpu& smallest, const Works& works,
                                            bool may_fetch) const;
  Gpu& known(const std::string& uuid);
  std::optional<std::string> take_spare();

  DeviceSettings settings_;
  using Options = std::map<std::int64_t, DeviceSettings>;
  Options
      options_;  // The selections that work, by their smallest GPU's MiB. The first that is idle is taken.
  TaskContext task_;
  Ticket ticket_ = take_ticket();
  Inventory inventory_;
  std::map<std::string, std::shared_ptr<GpuClaim>> claims_;  // By UUID.
  std::optional<std::string> why_waiting_;
  std::map<std::string, std::shared_ptr<FileDescriptor>> places_in_queues_;
};

// Selects this task's devices, and waits for them if the config says so.
inline LocalDevices select_local_devices(const Settings& settings, const TaskContext& task) {
  LocalDevices local(settings.devices, task);
  local.await({}, nullptr);
  return local;
}

}  // namespace gputrain
