// A task other than the leader: it offers its devices, runs the workers that it is told to, and relays their
// reports.
#pragma once

#include "runtime/comm/task_group.hpp"
#include "runtime/devices/placement.hpp"

namespace gputrain {

// What all tasks of a run must agree on.
Properties common_settings(const Settings& settings);

// Returns the text of the leader's verdict. Without `with_data` it reads none, and can only take part in a
// plan.
std::string follow(TaskGroup& task_group, const Settings& settings, const std::stop_token& stop,
                   bool with_data);

// Throws the run's verdict as relayed, if the leader answers with one.
void report_to_leader(TaskGroup& task_group, const std::exception& error, double patience_s);

// For the leader. Refuses tasks whose settings or data differ from those in `own`.
std::vector<TaskDevices> gather_devices(TaskGroup& task_group, const Offer& own);

}  // namespace gputrain
