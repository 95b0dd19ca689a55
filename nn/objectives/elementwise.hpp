// Makes an objective of a formula that compares each output with its own target. The files in elementwise/
// are compiled twice, as C++ and as CUDA, so that one formula serves both back ends.
#pragma once

#include "nn/objectives/objective.hpp"
#ifdef __CUDACC__
#include "nn/objectives/pixel_loss.cuh"
#else
#include "nn/objectives/pixel_loss.hpp"
#endif

namespace gputrain::nn {

// A Formula has the static function `Sloped loss(output, target, pos_weight)`, which returns the loss and its
// derivative with respect to `output`. A target that is NaN is left out. For these losses, the op's class
// weights are train.pos_weight. The C++ build registers the objective and its CPU kernel, and the CUDA build
// only the GPU kernel.
#ifdef __CUDACC__
template <class Formula>
struct Elementwise {
  // No whole pixel is ignored, since `add` skips the targets that are NaN one by one.
  template <class T>
  __device__ static bool is_ignored(const cuda::LossInputs<T>& /*in*/, cuda::Index /*pixel*/) {
    return false;
  }

  template <class T, class Store>
  __device__ static void add(const cuda::LossInputs<T>& in, cuda::Index pixel, const cuda::Lanes& lanes,
                             Store store, LossTotals& totals) {
    for (int c = lanes.index(); c < in.channels; c += lanes.count) {
      const float target = in.target_at(pixel, c);
      const Sloped term =
          isnan(target) ? Sloped{} : Formula::loss(in.output_at(pixel, c), target, in.weight_of(c));
      totals = {totals.loss + term.value, totals.weight + (isnan(target) ? 0.0F : 1.0F)};
      store(c, term.slope);
    }
  }
};

template <class Formula>
void register_elementwise(const Objective& objective) {
  cuda::register_kernel(objective.name, cuda::launch_pixel_loss<Elementwise<Formula>>);
}
#else
template <class Formula>
cpu::LossSums elementwise(const Loss& op, const cpu::Context& ctx, std::int64_t pixel, float* gradient) {
  const int channels = op.output.shape.c;
  cpu::LossSums sums;
  for (int c = 0; c < channels; ++c) {
    const float target = ctx.data(op.targets)[pixel * channels + c];
    if (std::isnan(target)) continue;
    const Sloped term = Formula::loss(ctx.data(op.output)[pixel * channels + c], target,
                                      op.class_weights ? ctx.data(op.class_weights)[c] : 1);
    sums = {sums.loss + term.value, sums.weight + 1};
    gradient[c] = term.slope;
  }
  return sums;
}

template <class Formula>
void register_elementwise(Objective objective) {
  objective.loss_of_output = [](float output, float target) {
    return Formula::loss(output, target, 1).value;
  };
  register_objective(objective);
  cpu::register_kernel(cpu::pixel_loss<elementwise<Formula>>, objective.name);
}
#endif

}  // namespace gputrain::nn
