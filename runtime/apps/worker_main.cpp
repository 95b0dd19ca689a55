// gputrain-worker runs one rank. The launcher starts it and sends it a job. With --libraries, it only prints
// the versions of NVIDIA's libraries.
#include <fmt/format.h>

#include <future>

#include "nn/step/step_graph.hpp"
#include "runtime/base/memory.hpp"
#include "runtime/base/meter.hpp"
#include "runtime/base/text.hpp"
#include "runtime/os/cpu_affinity.hpp"
#include "runtime/os/helpers.hpp"
#include "runtime/os/stop_signals.hpp"
#include "runtime/run/memory_plan.hpp"
#include "runtime/worker/generation.hpp"
#include "runtime/worker/launcher_link.hpp"
#include "runtime/worker/replica.hpp"
#include "runtime/worker/starting_point.hpp"
#include "runtime/worker/timings.hpp"

namespace gputrain {
namespace {

FileDescriptor inherited_descriptor(int position) { return FileDescriptor(Process::first_passed + position); }

Group join_group(const WorkerJob& job) {
  const auto size = static_cast<int>(job.batches.size());
  const int peers = job.rank == 0 ? size - 1 : 1;
  std::vector<Channel> channels;
  channels.reserve(peers);
  for (int peer = 0; peer < peers; ++peer)
    channels.emplace_back(inherited_descriptor(first_peer_descriptor + peer));
  return {job.rank, size, std::move(channels)};
}

std::unique_ptr<Device> open_device(const WorkerJob& job, const Settings& settings, Group& group,
                                    WorkerStatus& status) {
  return job.gpu ? open_gpu(job, settings, group, status) : open_cpu(job, group, status);
}

// A rank that is timed loads its batch as if it were the only one.
nn::Recipe recipe_for(const WorkerJob& job, const Settings& settings) {
  const bool is_timed = job.times_a_step();
  nn::Recipe recipe = make_recipe(settings, job.data, job.precision,
                                  is_timed ? std::span(job.batches).subspan(job.rank, 1) : job.batches,
                                  is_timed ? 0 : job.rank);
  if (job.emulation)
    recipe.ranks = ranks_of(settings.train, std::vector(job.emulation->link.ranks, job.batches[job.rank]), 0);
  else if (job.purpose == WorkerJob::time_scaling)
    recipe.ranks = ranks_of(settings.train, job.batches, job.rank);
  recipe.ranks.is_emulated = job.emulation.has_value();
  recipe.trains = job.purpose == WorkerJob::train || is_timed;
  // Ranks that do not train have no collectives.
  recipe.savings.shard_weights &= recipe.trains;
  recipe.has_targets = job.purpose != WorkerJob::predict;
  recipe.is_for_gpu = job.gpu.has_value();
  return recipe;
}

WorkerResult run_without_training(const Replica& replica, const Checkpoint& start) {
  replica.trainer.set_weights(start.snapshot.weights, start.snapshot.threads);
  if (replica.job.purpose == WorkerJob::time_step) return time_step(replica.trainer);
  WorkerResult result;
  if (replica.job.purpose == WorkerJob::time_scaling) {
    result = time_steps_together(replica.trainer, replica.group);
    result.peak_device_mib = replica.device.peak_mib();
    return result;
  }
  if (replica.job.purpose == WorkerJob::evaluate) {
    result.stats = replica.samples.evaluate(replica.trainer, replica.settings.train.objective, replica.group);
  } else {
    replica.samples.compute_outputs(replica.trainer, replica.group,
                                    [&](int first, std::span<const float> outputs) {
                                      replica.send(Outputs{first, {outputs.begin(), outputs.end()}});
                                    });
  }
  result.data_error = replica.settle_failures(LoadFailures::validation);
  return result;
}

WorkerResult generate_text(const WorkerJob& job, const Settings& settings, const Group& group, Device& device,
                           WorkerStatus& status, LauncherLink& launcher) {
  status.begin(Heartbeat::tuning);
  std::optional<nn::Generator> generator;
  for (nn::Recipe recipe = recipe_for(job, settings); !generator; recipe.savings.offload = true) {
    try {
      generator.emplace(recipe, job.generation.capacity, [&](const nn::Graph& graph) {
        return device.make_backend(graph, job.precision == "tf32");
      });
    } catch (const nn::OutOfMemory& error) {
      if (job.gpu && !recipe.savings.offload && settings.properties.at("train.offload") == "auto" &&
          error.needed < available_memory())
        continue;
      throw RunError(
          fmt::format("out of memory: generating needs {}, and {}\nlower --max-tokens, or on a GPU add --set "
                      "train.precision=bf16",
                      human_bytes(error.needed), device.describe_room(error)));
    }
  }
  status.begin(Heartbeat::loading);
  const nn::Snapshot start = StartingPoint(job, settings, generator->parameters()).share(group).snapshot;
  generator->set_weights(start.weights, start.threads);
  status.begin(Heartbeat::validating);
  continue_prompts(job.generation, *generator, status,
                   [&](const WorkerMessage& message) { launcher.send(message); });
  return {};
}

[[noreturn]] void work(const WorkerJob& job, Group& group, WorkerStatus& status, LauncherLink& launcher) {
  if (job.gpu && job.gpu->numa_node) bind_to_numa_node(*job.gpu->numa_node);
  Settings settings = read_settings(Config::parse(job.config));
  settings.train.savings = job.savings;
  if (job.purpose == WorkerJob::time_hardware)
    launcher.leave(time_hardware(job, *open_device(job, settings, group, status)));
  if (job.purpose == WorkerJob::generate)
    launcher.leave(
        generate_text(job, settings, group, *open_device(job, settings, group, status), status, launcher));
  nn::Recipe recipe = recipe_for(job, settings);

  // The data is mapped and the starting file is checked while the GPU starts.
  auto mapping =
      std::async(std::launch::async, SharedMemory::open_to_read, inherited_descriptor(data_descriptor));
  auto loading = std::async(std::launch::async, [&, recipe] {
    return StartingPoint(job, settings, build_step_graph(recipe).store.parameters);
  });

  if (job.rank == 0 && job.purpose == WorkerJob::train)
    status.note = [&](const std::string& text) { launcher.send(Note{text}); };
  const std::unique_ptr<Device> device = open_device(job, settings, group, status);
  fit_to_link(recipe, settings, job, *device, group);
  if (!settings.train.exchange && recipe.ranks.gradient_type == nn::DType::bf16)
    status.note(fmt::format("the gradients travel in bf16, since fp32 would hold up the step at {:.3g} GB/s",
                            recipe.ranks.gb_per_s));
  std::optional<Samples> samples;
  std::optional<nn::Trainer> trainer;
  try {
    status.begin(Heartbeat::starting);
    samples.emplace(job, mapping.get(), status);
    status.begin(Heartbeat::tuning);
    trainer.emplace(recipe, samples->for_trainer(), [&](const nn::Graph& graph) {
      return device->make_backend(graph, job.precision == "tf32");
    });
    status.begin(Heartbeat::loading);
    const Checkpoint start = loading.get().share(group);
    status.begin(Heartbeat::training);
    const auto send = [&](const WorkerMessage& message) { launcher.send(message); };
    const Replica replica{job, settings, group, *device, *trainer, *samples, status, send};
    WorkerResult result =
        job.purpose == WorkerJob::train ? run_training(replica, start) : run_without_training(replica, start);
    result.exchange = recipe.ranks.gradient_type;
    launcher.leave(result);
  } catch (const nn::OutOfMemory& error) {
    launcher.leave(
        WorkerFailure{explain(error, recipe, device->describe_room(error)), WorkerFailure::permanent});
  } catch (const RanksDisagree& error) {
    launcher.leave(
        WorkerFailure{error.what(), WorkerFailure::disagreement, Heartbeat::saving, error.outvoted});
  } catch (const std::exception& error) {
    // This must leave before the trainer's destructor runs, which would wait for the other ranks' steps.
    launcher.leave_after(error);
  }
}

}  // namespace
}  // namespace gputrain

int main(int argc, char** argv) try {
  using namespace gputrain;
  if (!is_started_by_own_version("gputrain-worker", argc, argv)) return 1;
  if (argc > 2) return std::puts(gpu_library_versions().c_str()) < 0 ? 1 : 0;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // NCCL logs to stdout, and a worker exits without flushing.
  const StopSignals signals(StopSignals::always_waits);
  Channel control(inherited_descriptor(control_descriptor));
  const WorkerJob job = decode_job(control.receive());
  remember_scans(job.scans);
  Group group = join_group(job);
  WorkerStatus status{signals.token(), [](const std::string& line) { std::fputs(line.c_str(), stderr); }};
  LauncherLink launcher(std::move(control), group, status);
  if (job.rank == 0) on_slow_work() = [&](const std::string& text) { launcher.send(SlowWork{text}); };
  try {
    work(job, group, status, launcher);
  } catch (const std::exception& error) {
    launcher.leave_after(error);
  }
} catch (const std::exception&) {
  std::fputs("gputrain-worker has no launcher; run gputrain instead\n", stderr);
  return 1;
}
