// The CUDA kernel of dropout.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

struct DropoutFormula {
  const RandomKey* keys;
  Index sample_size;
  int stream;
  float rate;

  __device__ float operator()(Index i, float x) const {
    const bool is_dropped = keys[i / sample_size].at(stream).at(i % sample_size).uniform() < rate;
    return x * (is_dropped ? 0 : 1 / (1 - rate));
  }
};

void launch_dropout(const CustomOp& op, const Context& ctx) {
  const DropoutFormula formula{ctx.data<RandomKey>(op["keys"]), Index(op["x"].shape.sample_size()),
                               op.attribute<int>("stream"), op.attribute<float>("rate")};
  launch_elementwise(ctx, formula, op["y"], op["x"]);
}

const Registration dropout_kernels([] { register_kernel("dropout", launch_dropout); });

}  // namespace
}  // namespace gputrain::nn::cuda
