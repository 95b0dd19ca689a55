// Rotary positions, which attention applies to its queries and keys.
#include <fmt/format.h>

#include <algorithm>
#include <numbers>

#include "nn/layers/sequence_layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

float stretched(float frequency, const Rotary& rotary) {
  if (rotary.original_context == 0) return frequency / rotary.factor;
  const double turns = 1.0 * frequency * rotary.original_context / (2 * std::numbers::pi);
  const double kept =
      std::clamp((turns - rotary.low_turns) / (rotary.high_turns - rotary.low_turns), 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / rotary.factor));
}

}  // namespace

Rotate rotation_of(const Builder& builder, const Tensor& qkv, int heads, int head_size,
                   const Rotary& rotary) {
  const auto turned = static_cast<int>(static_cast<float>(head_size) * rotary.turned_part);
  if (turned == 0 || turned % 2 != 0 || turned > 2 * Rotate::max_frequencies)
    builder.fail(fmt::format(
        "rotary positions need heads of an even size up to {}, and these have {}\nchange the number of heads",
        2 * Rotate::max_frequencies, turned));
  const KeyValueCache* cache = builder.options().cache;
  const bool is_long = (cache != nullptr ? cache->capacity : qkv.shape.w) > rotary.original_context;
  const std::vector<float>& divisors = is_long ? rotary.long_divisors : rotary.short_divisors;
  if (!divisors.empty() && std::ssize(divisors) != turned / 2)
    builder.fail(
        fmt::format("its rope_scaling has {} factors, and its heads have {} frequencies\ngive one for each",
                    divisors.size(), turned / 2));
  Rotate op{qkv, document_positions(builder), heads, head_size, rotary.amplitude};
  for (int i = 0; i < turned; i += 2) {
    const float period = std::pow(rotary.base, static_cast<float>(i) / static_cast<float>(turned));
    op.frequencies.push_back(divisors.empty() ? stretched(1 / period, rotary)
                                              : 1 / (divisors[i / 2] * period));
  }
  return op;
}

namespace {

void rotate_cpu(const Rotate& op, const cpu::Context& ctx) {
  const Shape& shape = op.qkv.shape;
  const std::int64_t half = std::ssize(op.frequencies);
  ctx.parallel_for(shape.pixels(), 4L * shape.c, [&](std::int64_t pixel) {
    const auto position =
        static_cast<float>(op.positions ? ctx.data<int>(op.positions)[pixel] : pixel % shape.w);
    for (std::int64_t i = 0; i < half; ++i) {
      const float cosine = op.amplitude * std::cos(position * op.frequencies[i]);
      const float sine = op.amplitude * std::sin(position * op.frequencies[i]);
      float* pair = ctx.data(op.qkv) + pixel * shape.c + i;
      for (int head = 0; head < op.heads; ++head, pair += op.head_size) {
        const float first = pair[0];
        pair[0] = first * cosine - pair[half] * sine;
        pair[half] = pair[half] * cosine + first * sine;
      }
    }
  });
}

void rotate_vjp(const Rotate& op, Backward& backward) {
  backward.emit(op.reversed_on(backward.grad_in_place(op.qkv)));
}

// Only language models turn a part of a head or have an amplitude, and they are not exported this way.
void rotate_onnx(const Rotate& op, OnnxWriter& onnx) {
  const Shape& shape = op.qkv.shape;
  const std::int64_t half = std::ssize(op.frequencies);
  const std::int64_t turned = 2 * half * op.heads;
  std::vector<float> products;
  for (int position = 0; position < shape.w; ++position) {
    for (const float frequency : op.frequencies) products.push_back(static_cast<float>(position) * frequency);
  }
  const auto angles = onnx.floats({shape.w, 1, half}, products);
  const auto qkv = onnx.get_nhwc(op.qkv);
  const auto heads = onnx.reshape(onnx.slice(qkv, 3, 0, turned), {0, shape.w, op.heads, 2 * half});
  const auto term = [&](std::int64_t first, const char* function) {
    return onnx.node("Mul", {onnx.slice(heads, 3, first, half), onnx.node(function, {angles})});
  };
  const auto rotated = onnx.node("Concat",
                                 {onnx.node("Sub", {term(0, "Cos"), term(half, "Sin")}),
                                  onnx.node("Add", {term(half, "Cos"), term(0, "Sin")})},
                                 {{"axis", 3}});
  onnx.set_nhwc(op.qkv, onnx.node("Concat",
                                  {onnx.reshape(rotated, {0, 1, shape.w, turned}),
                                   onnx.slice(qkv, 3, turned, shape.c - turned)},
                                  {{"axis", 3}}));
}

const Registration rotary_registration([] {
  register_op<Rotate>({.cpu = rotate_cpu, .vjp = rotate_vjp, .onnx = rotate_onnx});
});

}  // namespace
}  // namespace gputrain::nn
