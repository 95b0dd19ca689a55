#include "runtime/commands/train/run_devices.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/data/transformed.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/run/memory_plan.hpp"

namespace gputrain {
namespace {

// A GPU that several tasks have selected counts once.
int count_gpus(std::span<const TaskDevices> tasks) {
  std::set<std::pair<std::string, std::string>> gpus;
  for (const TaskDevices& task : tasks) {
    for (const Gpu& gpu : task.selection.gpus) gpus.emplace(task.uuid_scope, gpu.uuid);
  }
  return static_cast<int>(gpus.size());
}

}  // namespace

std::vector<int> gpu_numbers(const Plan& plan) {
  std::vector<int> numbers;
  std::set<std::pair<std::string, std::string>> seen;
  for (const RankPlan& rank : plan.ranks) {
    if (rank.gpu && seen.emplace(rank.host, rank.gpu->uuid).second) numbers.push_back(rank.gpu->index);
  }
  return numbers;
}

// A run that has to wait is first checked on the GPUs that it waits for, so that no mistake shows only later.
RunDevices::RunDevices(TaskGroup& task_group, LocalDevices& local, RunInputs& inputs,
                       const std::optional<ResumePoint>& resume_point, const TrainOptions& options)
    : task_group_(task_group), local_(local), data_(inputs.dataset.description) {
  registration_ = {local.devices, common_settings(inputs.settings), inputs.dataset.properties};
  tasks_ = gather_devices(task_group, registration_);
  local.keep_to_gpus_that_work([&](const TaskDevices& own, bool may_fetch) {
    tasks_.front() = own;
    return can_train(inputs.settings, data_, tasks_, may_fetch);
  });
  if (local.is_waiting()) {
    const auto as_loaded = std::tuple(inputs.settings, inputs.dataset.notes, inputs.weights);
    place(inputs);
    inputs.check(batches_of(plan_), resume_point);
    std::tie(inputs.settings, inputs.dataset.notes, inputs.weights) = as_loaded;
    local.await(options.stop, [&](const std::string& text) {
      if (options.on_event) options.on_event(Note{text});
    });
  }
  place(inputs);
}

void RunDevices::place(RunInputs& inputs) {
  tasks_.front() = local_.devices;
  inputs.fit(tasks_);
  plan_ = make_plan(inputs.settings, tasks_);
  fitted_ = inputs.settings.config;
  const Fitted fitted = fit_to_memory(inputs.settings, data_, plan_);
  // A model that is far larger than its weights most likely has a wrong size, which the check names.
  if (!fitted.fits && inputs.outgrows_its_weights()) inputs.check(batches_of(plan_), std::nullopt);
  refuse_misfit(inputs.settings, fitted, data_, plan_);
  if (fitted.is_valid) choice_ = describe_choice(inputs.settings, fitted.settings, data_, plan_);
  inputs.settings = settings_ = fitted.settings;
  set_plan(plan_);
}

void RunDevices::set_plan(Plan plan) {
  plan_ = std::move(plan);
  plan_.savings = by_key(settings_.train.savings);
  plan_.accumulate_is_auto = read_settings(fitted_).train.accumulate_is_auto;
}

void RunDevices::share_by(std::span<const double> speeds) {
  set_plan(assign_ranks(settings_, tasks_, speeds));
  check_model(settings_, data_, batches_of(plan_));
}

// The run keeps its batch. A GPU keeps its part of unequal shares, and a new one gets the mean. Fewer GPUs
// may need more passes.
Placement RunDevices::place_again(LocalDevices local, std::vector<TaskDevices> tasks, Config config) const {
  for (TaskDevices& task : std::span(tasks).subspan(1)) task.may_idle = true;
  // The workers may be holding memory now that they will have given up by then.
  for (std::size_t i = 0; i < tasks.size(); ++i) tasks[i].host_memory_mib = tasks_[i].host_memory_mib;
  Settings settings = read_settings(config.set("devices.shares", "equal"));
  Plan plan = make_plan(settings, tasks);
  if (!settings_.devices.shares.empty() || settings_.devices.measure_shares) {
    const auto shares = transformed(plan.ranks, [&](const RankPlan& rank) {
      const auto earlier = std::ranges::find_if(plan_.ranks, [&](const RankPlan& other) {
        return other.host == rank.host && other.gpu->uuid == rank.gpu->uuid;
      });
      return earlier != plan_.ranks.end() ? earlier->batch : plan_.batch_size / plan_.world_size;
    });
    settings = read_settings(config.set("devices.shares", json_text(shares)));
    plan = make_plan(settings, tasks);
    // A resume measures the shares again, on whichever GPUs it has.
    if (settings_.devices.measure_shares) settings = read_settings(config.set("devices.shares", "auto"));
  }
  Fitted fitted = fit_to_memory(settings, data_, plan);
  // Passes that the config does not allow come last, since they change what a batch norm sees.
  if (!fitted.fits) {
    settings.train.accumulate_is_auto = true;
    fitted = fit_to_memory(settings, data_, plan);
  }
  check_model(fitted.settings, data_, batches_of(plan));
  refuse_misfit(settings, fitted, data_, plan);
  return {std::move(local), std::move(tasks), std::move(plan), std::move(fitted.settings)};
}

void RunDevices::adopt(Placement placement) {
  const TrainSettings& train = placement.settings.train;
  const bool is_same =
      train.savings == settings_.train.savings && train.accumulate == settings_.train.accumulate;
  choice_ = is_same ? std::nullopt : std::optional("each batch now takes " + describe_savings(train));
  local_ = std::move(placement.local);
  tasks_ = std::move(placement.tasks);
  settings_ = std::move(placement.settings);
  set_plan(std::move(placement.plan));
}

void RunDevices::check_enough_gpus(std::span<const TaskDevices> tasks) const {
  const int left = count_gpus(tasks);
  const int fewest = std::min(settings_.devices.min_gpus, count_gpus(tasks_));
  if (left >= fewest && !tasks.front().selection.gpus.empty()) return;
  std::string message = left == 0       ? "no GPU of the run is left"
                        : left < fewest ? fmt::format("the run has {} left, and devices.min_gpus is {}",
                                                      counted(left, "GPU"), settings_.devices.min_gpus)
                                        : "task 0, which has to run rank 0, has no GPU left";
  for (const RankPlan& rank : plan_.ranks) {
    const std::vector<UnusedGpu>& unused = tasks[rank.task].selection.unused;
    if (const auto gpu = std::ranges::find(unused, rank.gpu->index, &UnusedGpu::index); gpu != unused.end())
      message += fmt::format("\n{} of {} {}", label(*rank.gpu), printable(rank.host), printable(gpu->reason));
  }
  throw RunError(message + "\na GPU that does not answer needs root to reset it, or a reboot");
}

// A process may crash for many reasons, so its GPU is distrusted only the second time.
void RunDevices::recover_from(const RankFailure& failure) {
  if (plan_.backend == "cpu") return;
  Recheck recheck{settings_.train.timeout_s};
  for (const int rank : failure.suspects) {
    const std::string& uuid = plan_.ranks[rank].gpu->uuid;
    if (++failures_[uuid] > 1 || failure.kind == WorkerFailure::disagreement) recheck.distrusted.insert(uuid);
  }
  for (int task = static_cast<int>(tasks_.size()) - 1; task >= 0; --task) {
    const int of_others = count_gpus(tasks_) - count_gpus({&tasks_[task], 1});
    recheck.fewest = std::max(settings_.devices.min_gpus - of_others, task == 0 ? 1 : 0);
    task == 0 ? local_.replace_failed(recheck) : task_group_.send(task, recheck);
  }
  registration_.devices = local_.devices;
  std::vector<TaskDevices> tasks = gather_devices(task_group_, registration_);
  check_enough_gpus(tasks);
  adopt(place_again(local_, std::move(tasks), fitted_));
}

void RunDevices::keep_one_gpu() {
  LocalDevices first = local_.part(0, 1, "cannot be joined while another GPU is lost");
  const std::vector tasks{first.devices};
  check_enough_gpus(tasks);
  adopt(place_again(std::move(first), tasks, Config(fitted_).set("devices.ranks_per_gpu", "1")));
}

Placement RunDevices::prepare_move(const std::string& gpus) const try {
  const auto refuse_if = [](bool condition, const char* reason) {
    if (condition)
      throw InputError(fmt::format("the run cannot move, since {}\nit goes on as it was", reason));
  };
  refuse_if(plan_.backend == "cpu", "it trains on the CPU");
  refuse_if(tasks_.size() > 1, "it has several tasks");
  refuse_if(!settings_.output.save, "output.save is false, and a move needs a checkpoint");
  const Config config = Config(fitted_).set_text("devices.gpus", gpus, "--gpus");
  const Settings settings = read_settings(Config(config).set("devices.shares", "equal"));
  const auto works = [&](const TaskDevices& task, bool may_fetch) {
    return can_train(settings, data_, {&task, 1}, may_fetch);
  };
  LocalDevices moved =
      local_.moved_to(settings.devices.gpus.value_or(Selectors{}), works, settings_.train.timeout_s);
  const std::vector tasks{moved.devices};
  Placement placement = place_again(std::move(moved), tasks, config);
  if (placement.plan.world_size > 1 && plan_.world_size == 1 && placement.local.has_lost_gpu())
    throw DeviceError(
        "NCCL may not start while a GPU of the machine is lost\nmove to one GPU, or have root drain the lost "
        "one");
  std::vector<RankMemory> memory = memory_of_ranks(placement.settings, data_, placement.plan);
  for (const RankPlan& rank : placement.plan.ranks) {
    // A GPU that the run does not hold may have less room than it would if it were idle.
    RankMemory& own = memory[rank.rank];
    const std::int64_t room_mib =
        tensor_room_mib(settings_.devices, *rank.gpu, rank.gpu->free_mib.value_or(rank.gpu->memory_mib));
    own.available = std::min<std::size_t>(own.available, std::max<std::int64_t>(room_mib, 0) << 20);
    if (!own.fits()) throw DoesNotFit(describe_shortage(own, rank));
  }
  return placement;
} catch (const DoesNotFit& error) {
  throw DeviceError(split(error.what(), '\n').front() + "\nthe run goes on as it was");
}

void RunDevices::move(Placement placement) {
  fitted_.set("devices.gpus", placement.settings.properties.at("devices.gpus"));
  adopt(std::move(placement));
}

}  // namespace gputrain
