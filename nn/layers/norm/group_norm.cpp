// group_norm: divides each sample's channels into groups, and normalises each group over its channels and
// pixels. Each channel then gets a learnt scale and shift. No sample depends on the rest of the batch.
//
// `stats` has the shape {samples, 1, groups, 2}, and holds each group's mean and inverse standard
// deviation.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

// The GPU cuts each sample's pixels into chunks, so that even a batch of one gives it enough thread blocks.
// It keeps two sums for each chunk and channel in a tensor of this shape, which the CPU leaves unused.
Shape chunk_sums_shape(const Shape& x) { return {2, 1, x.n * std::clamp(x.h * x.w / 256, 1, 64), x.c}; }

Layer read_group_norm(LayerOptions& options) {
  options.allow({"groups", "eps"}, "groups");
  const int groups = options.integer("groups", width_range);
  const float eps = options.number("eps", eps_range, 1e-5);
  return {"group_norm", [=](Builder& builder, const Value& input) -> Value {
            const Tensor x = builder.materialize_flatten(input);
            const int channels = x.shape.c;
            if (channels % groups != 0) {
              builder.fail(
                  fmt::format("group_norm cannot split {} channels into {} groups\nuse a number of groups "
                              "that divides the channels",
                              channels, groups));
            }
            const Tensor weight = builder.parameter(
                per_channel("weight", Role::norm_weight, channels, {Initializer::constant, 1}));
            const Tensor bias = builder.parameter(per_channel("bias", Role::norm_bias, channels));
            const Tensor y = builder.new_tensor(x.shape);
            builder.emit(CustomOp{
                .name = "group_norm",
                .inputs = {{"x", x}},
                .parameters = {{"weight", weight}, {"bias", bias}},
                .outputs = {{"y", y},
                            {"stats", builder.new_tensor({x.shape.n, 1, groups, 2}, DType::f32)},
                            {"chunk_sums", builder.new_tensor(chunk_sums_shape(x.shape), DType::f32)}},
                .attributes = {{"eps", eps}}});
            return {y, input.form};
          }};
}

// Groups are numbered through the whole batch, sample by sample.
struct NormGroups {
  explicit NormGroups(const CustomOp& op) : shape(op["x"].shape), per_sample(op["stats"].shape.w) {}

  std::int64_t count() const { return std::int64_t{shape.n} * per_sample; }
  std::int64_t size() const { return shape.sample_size() / per_sample; }
  std::int64_t group_of(std::int64_t index, int channel) const {
    return index / shape.sample_size() * per_sample + channel / (shape.c / per_sample);
  }

  // Calls visit(index, channel) for each value of a group.
  template <class Visit>
  void for_each_value(std::int64_t group, Visit visit) const {
    const int width = shape.c / per_sample;
    const int first = static_cast<int>(group % per_sample) * width;
    const std::int64_t start = group / per_sample * shape.sample_size();
    for (std::int64_t pixel = start; pixel < start + shape.sample_size(); pixel += shape.c) {
      for (int c = first; c < first + width; ++c) visit(pixel + c, c);
    }
  }

  // Returns the mean of term(index, channel) over a group.
  template <class Term>
  float mean(std::int64_t group, Term term) const {
    double sum = 0;
    for_each_value(group, [&](std::int64_t i, int c) { sum += term(i, c); });
    return static_cast<float>(sum / static_cast<double>(size()));
  }

  Shape shape;
  int per_sample;
};

void group_norm_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const NormGroups groups(op);
  const float* x = ctx.data(op["x"]);
  const float* weight = ctx.data(op["weight"]);
  const float* bias = ctx.data(op["bias"]);
  float* stats = ctx.data(op["stats"]);
  float* y = ctx.data(op["y"]);
  const auto eps = op.attribute<float>("eps");
  ctx.parallel_for(groups.count(), groups.size(), [=](std::int64_t group) {
    const float mean = groups.mean(group, [&](std::int64_t i, int /*c*/) { return x[i]; });
    const float variance =
        groups.mean(group, [&](std::int64_t i, int /*c*/) { return (x[i] - mean) * (x[i] - mean); });
    const float inverse_std = 1 / std::sqrt(variance + eps);
    stats[2 * group] = mean;
    stats[2 * group + 1] = inverse_std;
    groups.for_each_value(
        group, [&](std::int64_t i, int c) { y[i] = (x[i] - mean) * inverse_std * weight[c] + bias[c]; });
  });
}

// Let z be the normalised x, and dz = dy * weight. Then dx = (dz - mean(dz) - z * mean(dz * z)) *
// inverse_std, with the means taken over the group.
void group_norm_grad_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const NormGroups groups(op);
  const float* x = ctx.data(op["x"]);
  const float* dy = ctx.data(op["dy"]);
  const float* weight = ctx.data(op["weight"]);
  const float* stats = ctx.data(op["stats"]);
  const auto z = [=](std::int64_t i, std::int64_t group) {
    return (x[i] - stats[2 * group]) * stats[2 * group + 1];
  };
  ctx.sum_by_channel(groups.shape, ctx.data(op["dbias"]), [=](std::int64_t i, int /*c*/) { return dy[i]; });
  ctx.sum_by_channel(groups.shape, ctx.data(op["dweight"]),
                     [=](std::int64_t i, int c) { return dy[i] * z(i, groups.group_of(i, c)); });
  if (!op["dx"]) return;
  ctx.parallel_for(groups.count(), groups.size(), [=, dx = ctx.data(op["dx"])](std::int64_t group) {
    const auto dz = [&](std::int64_t i, int c) { return dy[i] * weight[c]; };
    const float mean_dz = groups.mean(group, dz);
    const float mean_dz_z = groups.mean(group, [&](std::int64_t i, int c) { return dz(i, c) * z(i, group); });
    groups.for_each_value(group, [&](std::int64_t i, int c) {
      dx[i] = (dz(i, c) - mean_dz - z(i, group) * mean_dz_z) * stats[2 * group + 1];
    });
  });
}

// `group_means` is scratch space in which the GPU keeps mean(dz) and mean(dz * z).
void group_norm_vjp(const CustomOp& op, Backward& backward) {
  backward.emit(CustomOp{.name = "group_norm_grad",
                         .inputs = {{"x", op["x"]}, {"dy", backward.grad(op["y"])}, {"stats", op["stats"]}},
                         .parameters = {{"weight", op["weight"]}},
                         .outputs = {{"dx", backward.new_grad(op["x"])},
                                     {"dweight", backward.new_grad_or_scratch(op["weight"])},
                                     {"dbias", backward.new_grad_or_scratch(op["bias"])},
                                     {"chunk_sums", backward.new_scratch(op["chunk_sums"].shape)},
                                     {"group_means", backward.new_scratch(op["stats"].shape)}}});
}

// Opset 17 has no GroupNormalization, so each group is normalised as one channel of an InstanceNormalization.
void group_norm_onnx(const CustomOp& op, OnnxWriter& onnx) {
  const NormGroups groups(op);
  const auto for_each_group = [&](float value) {
    return onnx.floats({groups.per_sample}, std::vector(groups.per_sample, value));
  };
  const auto grouped = onnx.reshape(onnx.get(op["x"]), {0, groups.per_sample, groups.size()});
  const auto z = onnx.node("InstanceNormalization", {grouped, for_each_group(1), for_each_group(0)},
                           {{"epsilon", op.attribute<float>("eps")}});
  const auto scaled =
      onnx.node("Mul", {onnx.reshape_like(z, groups.shape), onnx.get_per_channel(op["weight"])});
  onnx.set(op["y"], onnx.node("Add", {scaled, onnx.get_per_channel(op["bias"])}));
}

const Registration group_norm_registration([] {
  register_layer("group_norm", read_group_norm);
  register_op("group_norm", {.cpu = group_norm_cpu, .vjp = group_norm_vjp, .onnx = group_norm_onnx});
  register_op("group_norm_grad", {.cpu = group_norm_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
