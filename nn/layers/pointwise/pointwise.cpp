// The op for a run of pointwise steps. On a GPU, fusion replaces it with the kernels of
// nn/cuda/fused/chain.cu.
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

// x is null if only the slope is wanted, and that does not depend on x.
SlopedValues<1> run_at(const Pointwise& op, const float* x, const RandomKey* keys, std::int64_t i) {
  const Shape& shape = op.x.shape;
  SlopedValues<1> result{{x != nullptr ? x[i] : 0}, {1}};
  op.run.apply(result, [&] {
    const std::int64_t pixel = i % shape.sample_size() / shape.c;
    return ValuePlace{keys[i / shape.sample_size()],
                      static_cast<std::uint64_t>(pixel * op.run.channels + i % shape.c)};
  });
  return result;
}

void pointwise_cpu(const Pointwise& op, const cpu::Context& ctx) {
  ctx.fill(op.y, [&, x = ctx.data(op.x), keys = ctx.data<RandomKey>(op.keys)](std::int64_t i) {
    return run_at(op, x, keys, i).values[0];
  });
}

void pointwise_grad_cpu(const PointwiseGrad& op, const cpu::Context& ctx) {
  const float* x = op.forward.run.is_nonlinear() ? ctx.data(op.forward.x) : nullptr;
  ctx.fill(op.dx, [&, dy = ctx.data(op.dy), keys = ctx.data<RandomKey>(op.forward.keys)](std::int64_t i) {
    return dy[i] * run_at(op.forward, x, keys, i).slopes[0];
  });
}

void pointwise_vjp(const Pointwise& op, Backward& backward) {
  backward.emit(PointwiseGrad{op, backward.grad(op.y), backward.new_grad(op.x)});
}

// There is no ONNX exporter, since layers emit this op only in training.
const Registration pointwise_registration([] {
  register_op<Pointwise>({.cpu = pointwise_cpu,
                          .vjp = pointwise_vjp,
                          .pad = pad_each_channel<&Pointwise::x, &Pointwise::y>,
                          .as_pointwise = [](const Pointwise& op) { return op; }});
  register_op<PointwiseGrad>({.cpu = pointwise_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
