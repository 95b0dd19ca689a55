// gputrain-worker: one rank of a run. The launcher starts it and sends it its job.
#include <fmt/format.h>
#include <poll.h>

#include <future>
#include <thread>

#include "runtime/devices/cpu_affinity.hpp"
#include "runtime/launch/process.hpp"
#include "runtime/train/recipe.hpp"
#include "runtime/train/weights_file.hpp"
#include "runtime/worker/loop.hpp"
#include "runtime/worker/timings.hpp"

namespace gputrain {
namespace {

FileDescriptor passed(int position) { return FileDescriptor(Process::first_passed + position); }

// However the launcher ends, its end of the socket closes. PR_SET_PDEATHSIG would fire when a thread does.
void leave_with_launcher(int control) {
  std::thread([control] {
    pollfd closed{control, POLLRDHUP, 0};
    retrying([&] { return poll(&closed, 1, -1); });
    _exit(1);
  }).detach();
}

Group join_group(const Job& job) {
  const auto size = static_cast<int>(job.batches.size());
  const int peers = job.rank == 0 ? size - 1 : 1;
  std::vector<Channel> channels;
  channels.reserve(peers);
  for (int peer = 0; peer < peers; ++peer) channels.emplace_back(passed(first_peer_descriptor + peer));
  return {job.rank, size, std::move(channels)};
}

// Nothing is torn down: that is slow, and with NCCL it can hang.
[[noreturn]] void leave(const Channel& control, const Report& last_report) {
  const auto* failure = std::get_if<Failure>(&last_report);
  fmt::print(stderr, "{}\n",
             failure != nullptr
                 ? "error: " + failure->message
                 : "done; the weights' CRC-32 is " + std::get<Outcome>(last_report).weights_fingerprint);
  control.send(encode(last_report));
  _exit(failure != nullptr ? 1 : 0);
}

[[noreturn]] void leave_after(const Channel& control, const std::exception& error) {
  leave(control, Failure{error.what(), dynamic_cast<const PeerLost*>(&error) != nullptr});
}

[[noreturn]] void work(const Channel& control, const Job& job) {
  if (job.gpu && job.gpu->numa_node) bind_to_numa_node(*job.gpu->numa_node);
  const Settings settings = read_settings(Config::parse(job.config));
  Group group = join_group(job);
  if (job.purpose == Job::time_hardware)
    leave(control, time_hardware(job, *open_device(job, settings, group)));
  // A step is timed as if its rank were the only one.
  const bool alone = job.purpose == Job::time_step;
  const nn::Recipe recipe =
      make_recipe(settings, job.data, job.precision,
                  alone ? std::span(job.batches).subspan(job.rank, 1) : job.batches, alone ? 0 : job.rank);

  // While the GPU starts.
  auto mapping = std::async(std::launch::async, SharedMemory::open_to_read, passed(data_descriptor));
  auto starting_weights = std::async(std::launch::async, [&] {
    const nn::Parameters parameters = build_step_graph(recipe).model.parameters;
    return settings.model.weights
               ? matching_weights(read_safetensors(*settings.model.weights), parameters, settings)
               : initial_weights(parameters, recipe.seed);
  });

  const std::unique_ptr<Device> device = open_device(job, settings, group);
  const SharedMemory samples = mapping.get();
  std::optional<nn::Trainer> trainer;
  try {
    trainer.emplace(recipe, job.data.view(samples), [&](const nn::Graph& graph) {
      return device->make_backend(graph, job.precision == "tf32");
    });
    trainer->set_weights(starting_weights.get());
    const auto report = [&](const Report& message) { control.send(encode(message)); };
    leave(control,
          alone ? time_step(*trainer) : run_training({job, settings, group, *device, *trainer, report}));
  } catch (const nn::OutOfMemory& error) {
    leave(control, Failure{device->explain(error)});
  } catch (const std::exception& error) {
    leave_after(control, error);  // here, before the trainer would wait for steps that wait for other ranks
  }
}

}  // namespace
}  // namespace gputrain

int main() try {
  using namespace gputrain;
  const Channel control(passed(control_descriptor));
  const Job job = decode_job(control.receive());
  leave_with_launcher(control.descriptor());
  try {
    work(control, job);
  } catch (const std::exception& error) {
    leave_after(control, error);
  }
} catch (const std::exception&) {
  std::fputs("gputrain-worker has no launcher; run gputrain instead\n", stderr);
  return 1;
}
