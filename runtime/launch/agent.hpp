// Both sides of an agent's part in a run. An agent is any task but task 0, the coordinator. It registers its
// devices, starts the workers that the coordinator asks for, and forwards their messages.
#pragma once

#include "runtime/comm/task_group.hpp"
#include "runtime/devices/local_devices.hpp"

namespace gputrain {

// Returns the settings that must be equal in all tasks of a run.
Properties common_settings(const Settings& settings);

// Runs this task as an agent until the run ends, and returns the text of the coordinator's TaskResult. If
// `with_data` is false it loads no data, and can only take part in planning.
std::string run_agent(TaskGroup& task_group, const Settings& settings, const std::stop_token& stop,
                      bool with_data);

// Sends an agent's error to the coordinator, and waits for the run's result, which it throws as a Relayed
// error. Returns if no result arrives.
void report_to_coordinator(TaskGroup& task_group, const std::exception& error, double timeout_s);

// Waits in the coordinator for every agent to register, and returns all tasks' devices in task order. Throws
// InputError if an agent's settings or data differ from those in `own`.
std::vector<TaskDevices> gather_devices(TaskGroup& task_group, const TaskRegistration& own);

}  // namespace gputrain
