// The coordinator's view of the devices of all tasks. It plans the ranks on them, and plans them again when a
// GPU fails or the run is moved.
#pragma once

#include "runtime/launch/agent.hpp"
#include "runtime/launch/supervise.hpp"
#include "runtime/run/run_inputs.hpp"

namespace gputrain {

// A plan, and the settings with which the step fits on its devices.
struct Placement {
  LocalDevices local;
  std::vector<TaskDevices> tasks;
  Plan plan;
  Settings settings;
};

// Returns nvidia-smi's number of each GPU, in rank order.
std::vector<int> gpu_numbers(const Plan& plan);

class RunDevices {
 public:
  // Gathers the other tasks' devices, and fits `inputs.settings` to them. `local` must outlive this object,
  // and follows every change. Throws InputError or DeviceError, as do the functions below.
  RunDevices(TaskGroup& task_group, LocalDevices& local, RunInputs& inputs,
             const std::optional<ResumePoint>& resume_point, const TrainOptions& options);

  const Plan& plan() const { return plan_; }
  const std::vector<TaskDevices>& tasks() const { return tasks_; }
  const Settings& settings() const { return settings_; }
  // Says what the keys with `auto` have chosen at the start, or anew for the latest GPUs, if anything.
  const std::optional<std::string>& choice() const { return choice_; }

  // Divides the batch again, in proportion to the ranks' speeds.
  void share_by(std::span<const double> speeds);

  // Has every task try its GPUs out, and plans with those that work.
  void recover_from(const RankFailure& failure);
  // Plans with the first GPU alone.
  void keep_one_gpu();

  // Claims the GPUs, tries them out, and plans the run on them. Nothing else changes until `move`, so another
  // thread may call it.
  Placement prepare_move(const std::string& gpus) const;
  void move(Placement placement);

 private:
  void place(RunInputs& inputs);
  Placement place_again(LocalDevices local, std::vector<TaskDevices> tasks, Config config) const;
  void adopt(Placement placement);
  void set_plan(Plan plan);
  void check_enough_gpus(std::span<const TaskDevices> tasks) const;

  TaskGroup& task_group_;
  LocalDevices& local_;
  const DataDescription& data_;
  TaskRegistration registration_;
  std::vector<TaskDevices> tasks_;
  Plan plan_;
  std::optional<std::string> choice_;
  Config fitted_;  // The settings before they are fitted to the memory.
  Settings settings_;
  std::map<std::string, int> failures_;  // How often each GPU was the suspect, by UUID.
};

}  // namespace gputrain
