// The rows that an adapter trains for some tokens, such as chat marks that its base has never seen.
#include <fmt/format.h>

#include <utility>

#include "nn/graph/token_row_ops.hpp"
#include "nn/layers/lora.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Tensor declare_token_rows(Builder& builder, const std::vector<int>& tokens, const Tensor& table) {
  if (std::ranges::max(tokens) >= table.shape.n)
    builder.fail(fmt::format("model.lora lists the token {}, and the model has only {}\nremove it",
                             std::ranges::max(tokens), table.shape.n));
  const Shape shape = table.shape.with_rows(static_cast<int>(tokens.size()));
  builder.declares_base = false;
  const Tensor rows = builder.compute_parameter({std::string(token_rows_suffix).substr(1),
                                                 Role::weight,
                                                 shape,
                                                 {shape.n, shape.c},
                                                 {Initializer::normal, 0.02F}});
  builder.declares_base = true;
  return rows;
}

// An embedding's table is the first parameter of a model.
std::vector<TokenRows> find_token_rows(const Parameters& parameters, const Lora& lora) {
  std::vector<TokenRows> found;
  for (const Parameter& rows : parameters) {
    if (!rows.name.ends_with(token_rows_suffix)) continue;
    const auto table = std::ranges::find(
        parameters, rows.name.substr(0, rows.name.rfind(token_rows_suffix)) + ".weight", &Parameter::name);
    found.push_back({rows, *table, table == parameters.begin() ? lora.tokens.value() : lora.head_tokens});
  }
  return found;
}

namespace {

void split_tokens_cpu(const SplitTokens& op, const cpu::Context& ctx) {
  for (std::int64_t i = 0; i < op.tokens.size(); ++i) {
    const int token = ctx.data<int>(op.tokens)[i];
    const int index = ctx.data<int>(op.listed)[i] = op.list.index_of(token);
    ctx.data<int>(op.others)[i] = index < 0 ? token : -1;
  }
}

void set_logits_cpu(const SetLogits& op, const cpu::Context& ctx) {
  for (std::int64_t i = 0; i < op.listed.size(); ++i)
    ctx.data(op.logits)[op.list.place_in_logits(i, op.logits.shape.c)] = ctx.data(op.listed)[i];
}

void set_logits_grad_cpu(const SetLogitsGrad& op, const cpu::Context& ctx) {
  for (std::int64_t i = 0; i < op.dlisted.size(); ++i)
    ctx.data(op.dlisted)[i] =
        std::exchange(ctx.data(op.dlogits)[op.list.place_in_logits(i, op.dlogits.shape.c)], 0.0F);
}

void set_logits_vjp(const SetLogits& op, Backward& backward) {
  backward.emit(
      SetLogitsGrad{backward.new_grad_or_scratch(op.listed), backward.grad_in_place(op.logits), op.list});
}

void pad_set_logits(const SetLogits& op, Padding& padding) {
  padding.emit(SetLogits{padding.plain(op.listed),
                         padding.is_padded(op.logits) ? padding.input(op.logits) : op.logits, op.list});
}

const Registration token_rows_registration([] {
  register_op<SplitTokens>({.cpu = split_tokens_cpu});
  register_op<SetLogits>({.cpu = set_logits_cpu, .vjp = set_logits_vjp, .pad = pad_set_logits});
  register_op<SetLogitsGrad>({.cpu = set_logits_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
