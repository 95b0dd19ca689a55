#include "runtime/worker/timings.hpp"

#include "runtime/base/stopwatch.hpp"
#include "runtime/devices/limits.hpp"

namespace gputrain {
namespace {

using nn::DType;
using nn::Tensor;
constexpr nn::Lifetime persistent = nn::Lifetime::persistent;

template <class Start, class Finish>
double seconds_each(double at_least, Start start, Finish finish) {
  start();
  finish();
  const Stopwatch stopwatch;
  int runs = 0;
  for (int burst = 1; stopwatch.seconds() < at_least; burst = runs / 2 + 1) {
    for (int i = 0; i < burst; ++i, ++runs) start();
    finish();
  }
  return stopwatch.seconds() / runs;
}

double seconds_per_run(nn::Backend& backend, int program) {
  return seconds_each(
      0.2, [&] { backend.run(program); }, [&] { backend.finish(); });
}

// On random values: zeros draw less power, and so flatter a GPU that slows down at its power limit.
double matrix_tflops(Device& device, int side, DType type, bool tf32) {
  nn::Graph graph;
  const nn::Shape square{side, 1, 1, side};
  const Tensor source = graph.add(square, DType::f32, persistent);
  const Tensor operand = type == DType::f32 ? source : graph.add(square, type, persistent);
  const int multiply = graph.add_program({nn::Linear{operand, operand, {}, graph.add(square, type)}});
  const std::optional<int> narrow =
      type == DType::f32 ? std::nullopt : std::optional(graph.add_program({nn::Convert{source, operand}}));
  std::vector<float> values(square.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = nn::RandomKey{}.at(i).uniform() - 0.5F;

  const auto backend = device.make_backend(graph, tf32);
  backend->write(source, values.data());
  if (narrow) backend->run(*narrow);
  return 2e-12 * side * side * side / seconds_per_run(*backend, multiply);
}

double memory_gbs(Device& device) {
  nn::Graph graph;
  const auto vector = [&] { return graph.add(nn::vector_shape(64 << 20), DType::f32, persistent); };
  const nn::Add sum{vector(), vector(), vector()};
  const int program = graph.add_program({sum});
  return 3e-9 * static_cast<double>(sum.y.bytes()) /
         seconds_per_run(*device.make_backend(graph, false), program);
}

double host_transfer_gbs(Device& device) {
  nn::Graph graph;
  const Tensor from = graph.add(nn::vector_shape(128 << 20), DType::u8, nn::Lifetime::host_visible);
  const Tensor to = graph.add(from.shape, DType::u8, persistent);
  const auto backend = device.make_backend(graph, false);
  return 1e-9 * static_cast<double>(to.bytes()) /
         seconds_each(
             0.2, [&] { backend->write(to, backend->address(from)); }, [] {});
}

// As NCCL's own tests report it, "bus bandwidth", which compares with a link's whatever the number of ranks.
double all_reduce_gbs(Device& device, double ranks) {
  constexpr int runs = 5;  // the same on every rank, so not by the clock
  nn::Graph graph;
  const Tensor values = graph.add(nn::vector_shape(16 << 20), DType::f32, persistent);
  const int program = graph.add_program({nn::AllReduce{values}});
  const auto backend = device.make_backend(graph, false);
  backend->run(program);
  backend->finish();
  const Stopwatch stopwatch;
  for (int i = 0; i < runs; ++i) backend->run(program);
  backend->finish();
  return 2 * (ranks - 1) / ranks * 1e-9 * runs * static_cast<double>(values.bytes()) / stopwatch.seconds();
}

}  // namespace

Outcome time_step(nn::Trainer& trainer) {
  return {.step_ms = 1000 * seconds_each(
                                0.5, [&] { trainer.start_step(); }, [&] { trainer.finish(); })};
}

Outcome time_hardware(const Job& job, Device& device) {
  std::map<std::string, double> figures;
  const int side = job.gpu ? 8192 : 1024;
  if (job.precision == "bf16") {
    figures[figure::bf16] = matrix_tflops(device, side, DType::bf16, false);
    figures[figure::tf32] = matrix_tflops(device, side, DType::f32, true);
  }
  if (job.gpu) {
    figures[figure::fp16] = matrix_tflops(device, side, DType::f16, false);
    figures[figure::host_transfer] = host_transfer_gbs(device);
  }
  figures[figure::fp32] = matrix_tflops(device, side, DType::f32, false);
  figures[figure::memory] = memory_gbs(device);
  if (job.batches.size() > 1)
    figures[figure::all_reduce] = all_reduce_gbs(device, static_cast<double>(job.batches.size()));
  return {.hardware = figures};
}

}  // namespace gputrain
