// What a CPU kernel is given, and the table that finds an op's kernel.
#pragma once

#include <chrono>

#include "nn/core/registry.hpp"
#include "nn/cpu/threads.hpp"
#include "nn/graph/backend.hpp"
#include "nn/graph/step_ops.hpp"
#include "nn/passes/arena.hpp"

namespace gputrain::nn::cpu {

struct Context : Addresses {
  const Threads* threads = nullptr;
  Collective* collective = nullptr;

  // Calls body(item) for each item below `items`. `cost` is the rough number of operations for one item.
  template <class Body>
  void parallel_for(std::int64_t items, std::int64_t cost, Body body) const {
    threads->split(items, cost, [&](std::int64_t begin, std::int64_t end, int /*part*/) {
      const Body local = body;  // Stores cannot alias a local copy, so the loop can be vectorised.
      for (std::int64_t item = begin; item < end; ++item) local(item);
    });
  }

  // Sets each element of y to formula(index).
  template <class Formula>
  void fill(const Tensor& y, Formula formula) const {
    parallel_for(y.size(), 1, [values = data(y), formula](std::int64_t i) { values[i] = formula(i); });
  }

  // Sets each element of y to formula(index, channel).
  template <class Formula>
  void fill_by_channel(const Tensor& y, Formula formula) const {
    const int channels = y.shape.c;
    parallel_for(y.shape.pixels(), channels, [=, values = data(y)](std::int64_t pixel) {
      for (int c = 0; c < channels; ++c) values[pixel * channels + c] = formula(pixel * channels + c, c);
    });
  }

  // Sets sums[channel] to the sum of term(index, channel) over all pixels. It adds in double precision.
  template <class Term>
  void sum_by_channel(const Shape& shape, float* sums, Term term) const {
    const int channels = shape.c;
    std::vector by_part(threads->count(), std::vector<double>());
    threads->split(shape.pixels(), channels, [&](std::int64_t begin, std::int64_t end, int part) {
      std::vector<double> partial(channels);
      for (std::int64_t pixel = begin; pixel < end; ++pixel) {
        for (int c = 0; c < channels; ++c) partial[c] += term(pixel * channels + c, c);
      }
      by_part[part] = std::move(partial);
    });
    for (int c = 0; c < channels; ++c) {
      double sum = 0;
      for (const std::vector<double>& partial : by_part) sum += partial.empty() ? 0 : partial[c];
      sums[c] = static_cast<float>(sum);
    }
  }
};

using Kernel = std::function<void(const Op&, const Context&)>;

inline Registry<Kernel>& kernel_table() {
  static Registry<Kernel> table("CPU kernel");
  return table;
}

template <class Body>
void register_kernel(void (*kernel)(const Body&, const Context&), const std::string& name = Body::name) {
  kernel_table().add(name, [kernel](const Op& op, const Context& ctx) { kernel(op.get<Body>(), ctx); });
}

template <class... Bodies>
void register_kernels(void (*... kernels)(const Bodies&, const Context&)) {
  (register_kernel(kernels), ...);
}

// The kernel of an op whose stages both back ends compile, as nn/objectives/dice.hpp has them.
template <template <class> class Stage, class Body>
void run_stages(const Body& op, const Context& ctx) {
  Stage<float>::run_all(op, ctx,
                        [&](std::int64_t items, const auto& stage) { ctx.parallel_for(items, 64, stage); });
}

// Zeroed memory with a fixed alignment. Eigen adds in another order when the alignment differs, so results
// would not repeat without it.
class AlignedMemory {
 public:
  explicit AlignedMemory(std::size_t bytes = 0) : blocks_(bytes / sizeof(Block) + 1) {}

  template <class T>
  T* data() {
    return reinterpret_cast<T*>(blocks_.data());
  }

 private:
  struct alignas(buffer_alignment) Block {
    std::byte bytes[buffer_alignment];
  };

  std::vector<Block> blocks_;
};

inline StepTimes::Nanoseconds now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace gputrain::nn::cpu
