// embedding: turns each token into a learnt vector, and adds one for its position.
//
// A negative index, which only fills a row or ends an example, gives zeros.
#include <fmt/format.h>

#include <algorithm>

#include "nn/graph/token_row_ops.hpp"
#include "nn/layers/lora.hpp"
#include "nn/layers/sequence_layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

Tensor declare_table(Builder& builder, int rows, int width, float deviation) {
  return builder.compute_parameter(
      {"weight", Role::weight, {rows, 1, 1, width}, {rows, width}, {Initializer::normal, deviation}});
}

Value look_up(Builder& builder, const Tensor& indices, const Tensor& table, int padding_index) {
  const Tensor y = builder.new_tensor(indices.shape.with_channels(table.shape.c));
  builder.emit_on_tokens(CustomOp{.name = "embedding",
                                  .inputs = {{"indices", indices}},
                                  .parameters = {{"table", table}},
                                  .outputs = {{"y", y}},
                                  .attributes = {{"padding_index", padding_index}}});
  return {y, Form::sequence};
}

Tensor find_positions(Builder& builder, const Tensor& tokens) {
  if (const KeyValueCache* cache = builder.options().cache) return cache->positions;
  const Tensor positions = builder.new_tensor(tokens.shape, DType::i32);
  builder.emit_on_tokens(CustomOp{.name = "find_positions",
                                  .inputs = {{"tokens", tokens}},
                                  .outputs = {{"positions", positions}},
                                  .attributes = {{"end_token", builder.options().end_token}}});
  return positions;
}

}  // namespace

Layer token_embedding(int width, float deviation, int padding_token) {
  return {"embedding", [=](Builder& builder, const Value& input) {
            const Tensor& tokens = input.tensor;
            if (tokens.type != DType::i32 || !input.is_sequence())
              builder.fail(
                  "an embedding needs tokens, and its input is numbers\nmake it the first layer, and use "
                  "data.format: tokens");
            builder.positions = find_positions(builder, tokens);
            builder.token_table = declare_table(builder, builder.options().output.c, width, deviation);
            if (!builder.lora || builder.lora->tokens.value_or(std::vector<int>()).empty())
              return look_up(builder, tokens, builder.token_table, padding_token);
            builder.token_rows = declare_token_rows(builder, *builder.lora->tokens, builder.token_table);
            const SplitTokens split{tokens, builder.new_tensor(tokens.shape, DType::i32),
                                    builder.new_tensor(tokens.shape, DType::i32),
                                    TokenList(*builder.lora->tokens)};
            builder.emit_on_tokens(split);
            const Value others = look_up(builder, split.others, builder.token_table, -1);
            return add_residual(
                builder,
                look_up(builder, split.listed, builder.token_rows, split.list.index_of(padding_token)),
                others);
          }};
}

Layer position_embedding(int rows, float deviation) {
  return {
      "embedding", [=](Builder& builder, const Value& input) {
        const Shape& shape = input.tensor.shape;
        if (shape.w > rows && builder.options().cache == nullptr)
          builder.fail(fmt::format(
              "the model has {} positions, and a sample has {} tokens\nlower data.context", rows, shape.w));
        return add_residual(
            builder,
            look_up(builder, builder.positions, declare_table(builder, rows, shape.c, deviation), -1), input);
      }};
}

namespace {

Layer read_embedding(LayerOptions& options) {
  options.allow({"width", "positions"}, "width");
  const int width = options.integer("width", width_range);
  return {"embedding",
          [width, has_positions = options.flag("positions", true)](Builder& builder, const Value& input) {
            constexpr float deviation = 0.02F;
            const Value x = builder.apply("tokens", token_embedding(width, deviation), input);
            const KeyValueCache* cache = builder.options().cache;
            const int context = cache != nullptr ? cache->context : x.tensor.shape.w;
            return has_positions ? builder.apply("positions", position_embedding(context, deviation), x) : x;
          }};
}

void find_positions_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const Shape& shape = op["tokens"].shape;
  const int* tokens = ctx.data<int>(op["tokens"]);
  int* positions = ctx.data<int>(op["positions"]);
  const auto end_token = op.attribute<int>("end_token");
  for (std::int64_t i = 0; i < shape.size(); ++i) {
    const auto index = static_cast<int>(i % shape.w);
    positions[i] = starts_document(tokens + (i - index), index, end_token) ? 0 : positions[i - 1] + 1;
  }
}

void embedding_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const std::int64_t width = op["y"].shape.c;
  ctx.parallel_for(op["indices"].size(), width,
                   [width, indices = ctx.data<int>(op["indices"]), table = ctx.data(op["table"]),
                    y = ctx.data(op["y"])](std::int64_t i) {
                     indices[i] < 0 ? std::fill_n(y + i * width, width, 0)
                                    : std::copy_n(table + indices[i] * width, width, y + i * width);
                   });
}

// Adds to dtable, which a tied layer may have written already.
void embedding_grad_cpu(const CustomOp& op, const cpu::Context& ctx) {
  const std::int64_t width = op["dy"].shape.c;
  const int* indices = ctx.data<int>(op["indices"]);
  const float* dy = ctx.data(op["dy"]);
  float* dtable = ctx.data(op["dtable"]);
  const auto padding_index = op.attribute<int>("padding_index");
  for (std::int64_t i = 0, count = op["indices"].size(); i < count; ++i) {
    if (indices[i] < 0 || indices[i] == padding_index) continue;
    for (std::int64_t c = 0; c < width; ++c) dtable[indices[i] * width + c] += dy[i * width + c];
  }
}

void embedding_vjp(const CustomOp& op, Backward& backward) {
  backward.emit(CustomOp{.name = "embedding_grad",
                         .inputs = {{"indices", op["indices"]}, {"dy", backward.grad(op["y"])}},
                         .outputs = {{"dtable", backward.running_grad(op["table"])}},
                         .attributes = op.attributes});
}

// There are no ONNX exporters, since models of tokens are not exported that way.
const Registration embedding_registration([] {
  register_layer("embedding", read_embedding);
  register_op("find_positions", {.cpu = find_positions_cpu});
  register_op("embedding", {.cpu = embedding_cpu, .vjp = embedding_vjp});
  register_op("embedding_grad", {.cpu = embedding_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
