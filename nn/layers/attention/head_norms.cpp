// The RMS norms that some models apply to each head of the queries and of the keys, before the rotation.
#include <algorithm>
#include <cmath>

#include "nn/layers/sequence_layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Value normalize_and_rotate(Builder& builder, const Value& qkv, const Tensor& query_weight,
                           const Tensor& key_weight, float eps, const AttentionOptions& options) {
  if (options.rotary.value().turned_part != 1) throw std::logic_error("normalised heads must turn whole");
  const Tensor y = builder.new_tensor(qkv.tensor.shape);
  builder.emit(NormalizeAndRotate{
      qkv.tensor, query_weight, key_weight, options.heads, eps,
      rotation_of(builder, y, options.heads + options.kv_heads, key_weight.shape.c, options.rotary.value())});
  return {y, Form::sequence};
}

namespace {

// One head at one position.
struct NormedHead {
  NormedHead(const NormalizeAndRotate& op, const cpu::Context& ctx, std::int64_t pixel, int head)
      : size(op.rotate.head_size),
        start(pixel * op.x.shape.c + std::int64_t{head} * size),
        x(ctx.data(op.x) + start),
        weight(ctx.data(head < op.query_heads ? op.query_weight : op.key_weight)),
        inverse_rms(1 / std::sqrt(mean([this](int c) { return x[c] * x[c]; }) + op.eps)) {}

  template <class Term>
  float mean(Term term) const {
    double sum = 0;
    for (int c = 0; c < size; ++c) sum += term(c);
    return static_cast<float>(sum / size);
  }
  float z(int c) const { return x[c] * inverse_rms; }

  int size;
  std::int64_t start;
  const float *x, *weight;
  float inverse_rms;
};

void normalize_and_rotate_cpu(const NormalizeAndRotate& op, const cpu::Context& ctx) {
  float* y = ctx.data(op.rotate.qkv);
  const int width = op.x.shape.c;
  ctx.parallel_for(op.x.shape.pixels(), 2L * width, [&](std::int64_t pixel) {
    std::copy_n(ctx.data(op.x) + pixel * width, width, y + pixel * width);
    for (int index = 0; index < op.rotate.heads; ++index) {
      const NormedHead head(op, ctx, pixel, index);
      for (int c = 0; c < head.size; ++c) y[head.start + c] = head.z(c) * head.weight[c];
    }
  });
  cpu::kernel_table().at(Rotate::name)(op.rotate, ctx);
}

// layer_norm.cpp has the formula.
void normalize_and_rotate_grad_cpu(const NormalizeAndRotateGrad& op, const cpu::Context& ctx) {
  const NormalizeAndRotate& forward = op.forward;
  cpu::kernel_table().at(Rotate::name)(forward.rotate.reversed_on(op.gradient), ctx);
  for (const Tensor& terms : {op.query_terms, op.key_terms}) std::fill_n(ctx.data(terms), terms.size(), 0);
  constexpr int span = NormalizeAndRotateGrad::positions_per_term;
  const Shape& shape = forward.x.shape;
  ctx.parallel_for(op.key_terms.shape.n, 4L * span * shape.c, [&](std::int64_t row) {
    for (std::int64_t pixel = row * span; pixel < std::min((row + 1) * span, shape.pixels()); ++pixel) {
      for (int index = 0; index < forward.rotate.heads; ++index) {
        const NormedHead head(forward, ctx, pixel, index);
        float* gradient = ctx.data(op.gradient) + head.start;
        float* terms =
            ctx.data(index < forward.query_heads ? op.query_terms : op.key_terms) + row * head.size;
        const float mean_dz_z = head.mean([&](int c) { return gradient[c] * head.weight[c] * head.z(c); });
        for (int c = 0; c < head.size; ++c) {
          terms[c] += gradient[c] * head.z(c);
          gradient[c] = (gradient[c] * head.weight[c] - head.z(c) * mean_dz_z) * head.inverse_rms;
        }
      }
    }
  });
}

// Only attention reads the result, so nothing else needs the gradient that this op overwrites.
void normalize_and_rotate_vjp(const NormalizeAndRotate& op, Backward& backward) {
  const auto rows = ceil_div<std::int64_t>(op.x.shape.pixels(), NormalizeAndRotateGrad::positions_per_term);
  const Shape terms = op.key_weight.shape.with_rows(static_cast<int>(rows));
  const NormalizeAndRotateGrad grad{op, backward.grad(op.rotate.qkv), backward.new_scratch(terms),
                                    backward.new_scratch(terms)};
  backward.emit(grad);
  backward.pass_grad(op.x, grad.gradient);
  if (const Tensor sums = backward.new_grad(op.query_weight)) backward.emit(BiasGrad{grad.query_terms, sums});
  if (const Tensor sums = backward.new_grad(op.key_weight)) backward.emit(BiasGrad{grad.key_terms, sums});
}

// There is no ONNX exporter, since only language models have this op.
const Registration head_norms_registration([] {
  register_op<NormalizeAndRotate>({.cpu = normalize_and_rotate_cpu, .vjp = normalize_and_rotate_vjp});
  register_op<NormalizeAndRotateGrad>({.cpu = normalize_and_rotate_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
