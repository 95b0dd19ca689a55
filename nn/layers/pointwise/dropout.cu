// The CUDA kernel of dropout.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

void launch_dropout(const CustomOp& op, const Context& ctx) {
  const RandomKey* keys = ctx.data<RandomKey>(op["keys"]);
  const Index sample_size = op["x"].shape.sample_size();
  const auto stream = op.attribute<int>("stream");
  const auto rate = op.attribute<float>("rate");
  const auto formula = [keys, sample_size, stream, rate] __device__(Index i, float x) {
    const bool is_dropped = keys[i / sample_size].at(stream).at(i % sample_size).uniform() < rate;
    return x * (is_dropped ? 0 : 1 / (1 - rate));
  };
  launch_elementwise(ctx, formula, op["y"], op["x"]);
}

const Registration dropout_kernels([] { register_kernel("dropout", launch_dropout); });

}  // namespace
}  // namespace gputrain::nn::cuda
