#include "nn/layers/lora.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

bool matches_target(const std::string& layer, const std::string& target) {
  return layer == target || layer.ends_with("." + target);
}

bool is_target(const Lora& lora, const std::string& layer) {
  return lora.targets.empty() || std::ranges::any_of(lora.targets, std::bind_front(matches_target, layer));
}

// Copies the matrix x, times `scale`, into the matrix y from that row and column on. The rest of y is zero.
CustomOp place_block(const Tensor& x, const Tensor& y, int row, int column, float scale) {
  return {.name = "place_block",
          .parameters = {{"x", x}},
          .outputs = {{"y", y}},
          .attributes = {{"row", row}, {"column", column}, {"scale", scale}}};
}

Value times_transposed(Builder& builder, const Value& input, const Tensor& weight) {
  const Shape& shape = input.tensor.shape;
  const Tensor y = builder.new_tensor({shape.n, 1, input.is_sequence() ? shape.w : 1, weight.shape.n});
  builder.emit(Linear{input.tensor, weight, {}, y});
  return {y, input.is_sequence() ? Form::sequence : Form::flat};
}

}  // namespace

Layer with_lora(Layer model, const Lora& lora) {
  model.forward = [forward = std::move(model.forward), lora](Builder& builder, const Value& input) {
    builder.lora = lora;
    builder.declares_base = true;
    const Value output = forward(builder, input);
    for (const std::string& target : lora.targets) {
      if (std::ranges::none_of(builder.adapted_layers,
                               [&](const std::string& layer) { return matches_target(layer, target); }))
        builder.fail(
            fmt::format("model.lora.targets lists '{}', which ends the name of no linear layer before the "
                        "head\n`gputrain "
                        "model` lists the names",
                        target));
    }
    if (!builder.token_table && !lora.tokens.value_or(std::vector<int>()).empty())
      builder.fail("model.lora.tokens needs a model of tokens\nremove it");
    if (builder.adapted_layers.empty())
      builder.fail("model.lora needs a linear layer before the head\nuse model.freeze instead");
    return output;
  };
  return model;
}

// The adapters of joined layers are two products in all: their A lie on top of each other, and their B along
// the diagonal of one matrix.
std::optional<Value> apply_adapters(Builder& builder, const Value& input,
                                    const std::vector<Projection>& parts) {
  if (!builder.lora) return std::nullopt;
  const Lora& lora = *builder.lora;
  const Shape a_shape = weight_shape(input, lora.rank);
  std::vector<Parameter> all_a;
  std::vector<std::pair<int, Parameter>> all_b;  // Each has the index of its layer's first output.
  int outputs = 0;
  for (const Projection& part : parts) {
    const int first = std::exchange(outputs, outputs + part.features);
    if (!is_target(lora, builder.full_name(part.name))) continue;
    builder.adapted_layers.push_back(builder.full_name(part.name));
    const auto name = [&](const char* suffix) {
      return (part.name + suffix).substr(part.name.empty() ? 1 : 0);
    };
    all_a.push_back({name(lora_a_suffix),
                     Role::weight,
                     a_shape,
                     {lora.rank, a_shape.sample_size()},
                     uniform_by_fan_in(a_shape)});
    all_b.emplace_back(
        first,
        Parameter{
            name(lora_b_suffix), Role::weight, {part.features, 1, 1, lora.rank}, {part.features, lora.rank}});
  }
  if (all_a.empty()) return std::nullopt;

  builder.declares_base = false;
  const int ranks = lora.rank * static_cast<int>(all_a.size());
  const Tensor a = joined_parameters(builder, all_a, a_shape.with_rows(ranks));
  Value b;
  int column = 0;
  for (const auto& [row, parameter] : all_b) {
    const Value block{builder.new_tensor({outputs, 1, 1, ranks})};
    builder.emit(place_block(builder.compute_parameter(parameter), block.tensor, row, column, lora.scale()));
    b = b.tensor ? add_residual(builder, block, b) : block;
    column += lora.rank;
  }
  builder.declares_base = true;
  return times_transposed(
      builder, times_transposed(builder, dropout(lora.dropout).forward(builder, input), a), b.tensor);
}

namespace {

void place_block_cpu(const CustomOp& op, const cpu::Context& ctx) {
  ctx.fill_by_channel(op["y"], [x = ctx.data(op["x"]), from = op["x"].shape, columns = op["y"].shape.c,
                                first_row = op.attribute<int>("row"),
                                first_column = op.attribute<int>("column"),
                                scale = op.attribute<float>("scale")](std::int64_t i, int c) {
    const std::int64_t row = i / columns - first_row;
    const int column = c - first_column;
    return row >= 0 && row < from.n && column >= 0 && column < from.c ? scale * x[row * from.c + column] : 0;
  });
}

// With the offsets negated, the same op cuts the block out again.
void place_block_vjp(const CustomOp& op, Backward& backward) {
  backward.emit(place_block(backward.grad(op["y"]), backward.new_grad(op["x"]), -op.attribute<int>("row"),
                            -op.attribute<int>("column"), op.attribute<float>("scale")));
}

// There is no ONNX exporter, since an export merges the adapters into their layers.
const Registration lora_registration([] {
  register_op("place_block", {.cpu = place_block_cpu, .vjp = place_block_vjp});
});

}  // namespace
}  // namespace gputrain::nn
