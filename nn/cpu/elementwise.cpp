// Ops that compute or move one element at a time.
#include <algorithm>
#include <cstring>

#include "nn/cpu/kernels.hpp"

namespace gputrain::nn::cpu {
namespace {

template <class Formula>
void fill(const Context& at, const Tensor& result, Formula formula) {
  float* values = at.of(result);
  at.threads->for_each(result.size(), 1, [=](std::int64_t i) { values[i] = formula(i); });
}

}  // namespace

// ReLU gets loops of its own, which the compiler can vectorise.
void run(const Activate& op, const Context& at) {
  const float* x = at.of(op.x);
  if (op.kind == Activation::relu) return fill(at, op.y, [x](std::int64_t i) { return relu(x[i]); });
  fill(at, op.y, [&](std::int64_t i) { return activate(op.kind, x[i]); });
}

void run(const ActivateGrad& op, const Context& at) {
  const float* point = at.of(op.at);
  const float* dy = at.of(op.dy);
  if (op.kind == Activation::relu)
    return fill(at, op.dx, [=](std::int64_t i) { return dy[i] * slope(Activation::relu, point[i]); });
  fill(at, op.dx, [&](std::int64_t i) { return dy[i] * slope(op.kind, point[i]); });
}

void run(const Add& op, const Context& at) {
  fill(at, op.y, [a = at.of(op.a), b = at.of(op.b)](std::int64_t i) { return a[i] + b[i]; });
}

void run(const Concat& op, const Context& at) {
  at.threads->for_each(op.y.shape.pixels(), op.y.shape.c, [&](std::int64_t pixel) {
    float* next = at.of(op.y) + pixel * op.y.shape.c;
    for (const Tensor* part : {&op.a, &op.b})
      next = std::copy_n(at.of(*part) + pixel * part->shape.c, part->shape.c, next);
  });
}

void run(const TakeChannels& op, const Context& at) {
  at.threads->for_each(op.y.shape.pixels(), op.y.shape.c, [&](std::int64_t pixel) {
    std::copy_n(at.of(op.x) + pixel * op.x.shape.c + op.first, op.y.shape.c,
                at.of(op.y) + pixel * op.y.shape.c);
  });
}

void run(const Transpose& op, const Context& at) {
  const std::int64_t size = op.x.shape.sample_size();
  const std::int64_t columns = size / op.rows;
  const auto move = [&](const auto* x, auto* y) {
    at.threads->for_each(op.y.size(), 1, [&](std::int64_t i) {
      y[i] = x[i / size * size + i % op.rows * columns + i % size / op.rows];
    });
  };
  if (op.x.type == DType::u8) return move(at.of<std::uint8_t>(op.x), at.of<std::uint8_t>(op.y));
  move(at.of(op.x), at.of(op.y));
}

void run(const Dropout& op, const Context& at) {
  const std::int64_t size = op.x.shape.sample_size();
  const auto* keys = at.of<RandomKey>(op.keys);
  const float* x = at.of(op.x);
  fill(at, op.y, [&](std::int64_t i) {
    return x[i] * dropout_factor(keys[i / size], op.layer, static_cast<int>(i % size), op.rate);
  });
}

void run(const Clear& op, const Context& at) { std::memset(at.of(op.y), 0, op.y.bytes()); }

void run(const Convert& op, const Context& at) {
  if (op.x.type != op.y.type) throw std::logic_error("the CPU back end computes in f32 only");
  std::copy_n(at.of(op.x), op.x.size(), at.of(op.y));
}

}  // namespace gputrain::nn::cpu
