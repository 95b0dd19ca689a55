#include "runtime/worker/timings.hpp"

#include <cmath>

#include "nn/graph/layer_ops.hpp"
#include "nn/graph/step_ops.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/devices/peaks.hpp"

namespace gputrain {
namespace {

using nn::DType;
using nn::Tensor;
constexpr nn::Lifetime persistent = nn::Lifetime::persistent;

// Returns the mean time of an operation that `start` queues and `finish` waits for. After one warm-up, it
// runs growing bursts for `min_seconds` or longer.
template <class Start, class Finish>
double measure_seconds(double min_seconds, Start start, Finish finish) {
  start();
  finish();
  const Stopwatch stopwatch;
  int runs = 0;
  for (int burst = 1; stopwatch.seconds() < min_seconds; burst = runs / 2 + 1) {
    for (int i = 0; i < burst; ++i, ++runs) start();
    finish();
  }
  return stopwatch.seconds() / runs;
}

double seconds_per_run(nn::Backend& backend, int program) {
  return measure_seconds(
      0.2, [&] { backend.run(program); }, [&] { backend.finish(); });
}

// The operands are random, because zeros draw less power and would overstate the speed of a power-limited
// GPU.
double matrix_tflops(Device& device, int side, DType type, bool tf32) {
  nn::Graph graph;
  const nn::Shape square{side, 1, 1, side};
  const Tensor source = graph.add(square, DType::f32, persistent);
  const Tensor operand = type == DType::f32 ? source : graph.add(square, type, persistent);
  const int multiply = graph.add_program({nn::Linear{operand, operand, {}, graph.add(square, type)}});
  const std::optional<int> convert =
      type == DType::f32 ? std::nullopt : std::optional(graph.add_program({nn::Convert{source, operand}}));
  std::vector<float> values(square.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = nn::RandomKey{}.at(i).uniform() - 0.5F;

  const auto backend = device.make_backend(graph, tf32);
  backend->write(source, values.data());
  if (convert) backend->run(*convert);
  return 2e-12 * side * side * side / seconds_per_run(*backend, multiply);
}

double memory_gb_per_s(Device& device) {
  nn::Graph graph;
  const auto vector = [&] { return graph.add(nn::vector_shape(64 << 20), DType::f32, persistent); };
  const nn::Add sum{vector(), vector(), vector()};
  const int program = graph.add_program({sum});
  return 3e-9 * static_cast<double>(sum.y.bytes()) /
         seconds_per_run(*device.make_backend(graph, false), program);
}

double host_transfer_gb_per_s(Device& device) {
  nn::Graph graph;
  const Tensor from = graph.add(nn::vector_shape(128 << 20), DType::u8, nn::Lifetime::host_visible);
  const Tensor to = graph.add(from.shape, DType::u8, persistent);
  const auto backend = device.make_backend(graph, false);
  return 1e-9 * static_cast<double>(to.bytes()) /
         measure_seconds(
             0.2, [&] { backend->write(to, backend->address(from)); }, [] {});
}

// Returns the "bus bandwidth" of nccl-tests, which can be compared with a link's bandwidth for any number of
// ranks.
double all_reduce_gb_per_s(Device& device, double ranks) {
  constexpr int runs = 5;  // The count is fixed, because all ranks must run the same collectives.
  nn::Graph graph;
  const Tensor values = graph.add(nn::vector_shape(16 << 20), DType::f32, persistent);
  const int program = graph.add_program({nn::Exchange{.values = values}});
  const auto backend = device.make_backend(graph, false);
  backend->run(program);
  backend->finish();
  const Stopwatch stopwatch;
  for (int i = 0; i < runs; ++i) backend->run(program);
  backend->finish();
  return 2 * (ranks - 1) / ranks * 1e-9 * runs * static_cast<double>(values.bytes()) / stopwatch.seconds();
}

}  // namespace

WorkerResult time_step(nn::Trainer& trainer) {
  return {.step_ms = 1000 * measure_seconds(
                                0.5, [&] { trainer.start_step(); }, [&] { trainer.finish(); })};
}

WorkerResult time_steps_together(nn::Trainer& trainer, const Group& group) {
  const auto seconds_per_step = [&](int steps) {
    group.broadcast_value(steps);  // All ranks must run the same collectives.
    const Stopwatch elapsed;
    for (int step = 1; step <= steps; ++step) {
      trainer.start_step();
      if (step % 16 == 0) trainer.catch_up();
    }
    trainer.finish();
    return elapsed.seconds() / steps;
  };
  seconds_per_step(1);
  double seconds = seconds_per_step(1);
  for (const double duration : {0.5, 1.5})
    seconds = seconds_per_step(static_cast<int>(std::ceil(duration / seconds)));
  group.largest(0);  // No rank may exit while NCCL still has its data to send to another.
  return {.step_ms = 1000 * seconds};
}

WorkerResult time_hardware(const WorkerJob& job, Device& device) {
  std::map<std::string, double> metrics;
  const int side = job.gpu ? 8192 : 1024;
  if (job.precision == "bf16") {
    metrics[peak::bf16] = matrix_tflops(device, side, DType::bf16, false);
    metrics[peak::tf32] = matrix_tflops(device, side, DType::f32, true);
  }
  if (job.gpu) {
    metrics[peak::fp16] = matrix_tflops(device, side, DType::f16, false);
    metrics[peak::host_transfer] = host_transfer_gb_per_s(device);
  }
  metrics[peak::fp32] = matrix_tflops(device, side, DType::f32, false);
  metrics[peak::memory] = memory_gb_per_s(device);
  if (job.batches.size() > 1)
    metrics[peak::all_reduce] = all_reduce_gb_per_s(device, static_cast<double>(job.batches.size()));
  return {.hardware = metrics};
}

}  // namespace gputrain
