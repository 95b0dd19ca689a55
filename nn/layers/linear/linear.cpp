// linear: a fully connected layer, on a vector or on each position of a sequence. On a GPU its products go to
// cuBLASLt, through nn/cuda/backend/lower.cpp.
#include <fmt/format.h>

#include "nn/cpu/linalg.hpp"
#include "nn/graph/token_row_ops.hpp"
#include "nn/layers/lora.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

Parameter weight_for(const Shape& shape, const LinearOptions& options) {
  const Initializer initializer =
      weight_initializer(options.init, options.deviation, shape,
                         {Initializer::uniform, static_cast<float>(1 / std::sqrt(shape.n))});
  // Files store a parameter in NCHW order, so with the outputs as its width it is [inputs, outputs] there.
  if (options.is_transposed)
    return {"weight", Role::weight, {1, 1, shape.n, shape.c}, {shape.c, shape.n}, initializer};
  return {"weight", Role::weight, shape, {shape.n, shape.sample_size()}, initializer};
}

Tensor tied_weight(const Builder& builder, const Shape& shape) {
  const Tensor& table = builder.token_table;
  if (!table) builder.fail("linear is tied, but no embedding comes before it\nremove `tied`");
  if (table.shape != shape)
    builder.fail(
        fmt::format("linear maps {} features to {}, but the embedding that it is tied to has {} for each of "
                    "{} tokens\nuse "
                    "`features: auto`, after layers of the embedding's width",
                    shape.sample_size(), shape.n, table.shape.c, table.shape.n));
  return table;
}

// `parts` lists the linear layers that this one product computes, and is empty for the model's head. Their
// adapters run first, so that the product comes right before the sum with them and can be fused with it.
Value emit_linear(Builder& builder, const Value& input, const Tensor& weight, const Tensor& bias,
                  const std::vector<Projection>& parts) {
  const bool is_head = parts.empty();
  const std::optional<Value> adapted = apply_adapters(builder, input, parts);
  const Tensor& x = input.tensor;
  const Tensor y = builder.new_tensor({x.shape.n, 1, input.is_sequence() ? x.shape.w : 1, weight.shape.n});
  const bool suits_fp8 = input.is_sequence() && !is_head && x.shape.c % 16 == 0 && y.shape.c % 16 == 0;
  builder.emit(Linear{x, weight, bias, y, builder.options().fp8 && suits_fp8});
  const Value result{y, input.is_sequence() ? Form::sequence : Form::flat};
  return adapted ? add_residual(builder, result, *adapted) : result;
}

// The adapter's own rows give the logits of its tokens.
Value emit_head_with_token_rows(Builder& builder, const Value& input, const Tensor& weight, bool is_tied) {
  const std::vector<int>& tokens = is_tied ? builder.lora->tokens.value() : builder.lora->head_tokens;
  const Value listed = emit_linear(
      builder, input, is_tied ? builder.token_rows : declare_token_rows(builder, tokens, weight), {}, {});
  const Value logits = emit_linear(builder, input, weight, {}, {});
  builder.emit(SetLogits{listed.tensor, logits.tensor, TokenList(tokens)});
  return logits;
}

}  // namespace

Shape weight_shape(const Value& input, int outputs) {
  const Shape& shape = input.tensor.shape;
  return input.is_sequence() ? Shape{outputs, 1, 1, shape.c} : shape.with_rows(outputs);
}

// Parameters that do not lie side by side are copied together in each pass.
Tensor joined_parameters(Builder& builder, const std::vector<Parameter>& parameters, const Shape& shape) {
  builder.check_sample_size(static_cast<double>(shape.size()));
  Tensor joined;
  bool is_view = true;
  for (const Tensor& tensor : builder.adjacent_parameters(parameters)) {
    const Tensor part = tensor.reshaped(vector_shape(static_cast<int>(tensor.size())));
    is_view &= !joined || (part.buffer == joined.buffer && part.offset == joined.offset + joined.size());
    joined = !joined   ? part
             : is_view ? joined.reshaped(vector_shape(joined.shape.c + part.shape.c))
                       : join_channels(builder, joined, part);
  }
  return joined.reshaped(shape);
}

Layer linear(const LinearOptions& options) {
  return {
      "linear", [options](Builder& builder, const Value& input) {
        if (input.form == Form::image && input.tensor.shape.is_spatial()) {
          builder.fail(fmt::format(
              "linear needs a vector, but its input is {}\nput flatten or global_avg_pool before it",
              format_dims(input.dims())));
        }
        const Shape& target = builder.options().output;
        const int automatic = input.is_sequence() ? target.c : static_cast<int>(target.sample_size());
        const Shape shape = weight_shape(input, options.features.value_or(automatic));
        const bool is_head = !options.features || options.is_tied;
        // Under an adapter, a classifier's head trains as a whole, since the classes are new.
        const bool was_base = builder.declares_base;
        builder.declares_base &= !is_head || input.is_sequence();
        const Tensor weight = options.is_tied
                                  ? tied_weight(builder, shape)
                                  : builder.compute_parameter(weight_for(shape, options)).reshaped(shape);
        const Tensor bias =
            options.bias ? builder.compute_parameter(bias_for(shape, options.init)) : Tensor{};
        builder.declares_base = was_base;
        if (is_head && builder.token_table && builder.lora &&
            (options.is_tied ? static_cast<bool>(builder.token_rows) : !builder.lora->head_tokens.empty())) {
          if (bias) builder.fail("model.lora.tokens needs a head without a bias\nremove one of the two");
          return emit_head_with_token_rows(builder, input, weight, options.is_tied);
        }
        return emit_linear(builder, input, weight, bias,
                           is_head ? std::vector<Projection>() : std::vector{Projection{"", shape.n}});
      }};
}

Value joined_linear(Builder& builder, const Value& input, const std::vector<Projection>& parts,
                    const LinearOptions& options) {
  std::vector<Parameter> weights;
  std::vector<Parameter> biases;
  int outputs = 0;
  for (const Projection& part : parts) {
    const Shape shape = weight_shape(input, part.features);
    weights.emplace_back(weight_for(shape, options)).name.insert(0, part.name + ".");
    biases.emplace_back(bias_for(shape, options.init)).name.insert(0, part.name + ".");
    outputs += part.features;
  }
  const Tensor weight = joined_parameters(builder, weights, weight_shape(input, outputs));
  const Tensor bias = options.bias ? joined_parameters(builder, biases, vector_shape(outputs)) : Tensor{};
  return emit_linear(builder, input, weight, bias, parts);
}

namespace {

Layer read_linear(LayerOptions& options) {
  options.allow({"features", "bias", "tied"}, "features");
  const Width features = options.width("features");
  // A key that an earlier release lacked is read only if it is there, so that its checkpoints still match.
  return linear({.features = features,
                 .bias = options.flag("bias", true),
                 .is_tied = options.has("tied") && options.flag("tied", false)});
}

// Returns a tensor as a matrix with as many rows as the product's result has pixels.
cpu::Matrix as_matrix(const cpu::Context& ctx, const Tensor& tensor, std::int64_t rows) {
  return {ctx.data(tensor), rows, tensor.size() / rows};
}

void linear_cpu(const Linear& op, const cpu::Context& ctx) {
  const std::int64_t rows = op.y.shape.pixels();
  parallel_matmul(*ctx.threads, as_matrix(ctx, op.x, rows),
                  as_matrix(ctx, op.weight, op.y.shape.c).transposed(), as_matrix(ctx, op.y, rows));
  if (!op.bias) return;
  ctx.fill_by_channel(
      op.y, [y = ctx.data(op.y), bias = ctx.data(op.bias)](std::int64_t i, int c) { return y[i] + bias[c]; });
}

void linear_input_grad_cpu(const LinearInputGrad& op, const cpu::Context& ctx) {
  const std::int64_t rows = op.dy.shape.pixels();
  parallel_matmul(*ctx.threads, as_matrix(ctx, op.dy, rows), as_matrix(ctx, op.weight, op.dy.shape.c),
                  as_matrix(ctx, op.dx, rows));
}

void linear_weight_grad_cpu(const LinearWeightGrad& op, const cpu::Context& ctx) {
  const std::int64_t rows = op.dy.shape.pixels();
  parallel_matmul(*ctx.threads, as_matrix(ctx, op.dy, rows).transposed(), as_matrix(ctx, op.x, rows),
                  as_matrix(ctx, op.dweight, op.dy.shape.c));
}

// The input's gradient comes first, since the rest of the backward pass waits for it.
void linear_vjp(const Linear& op, Backward& backward) {
  const Tensor dy = backward.grad(op.y);
  if (const Tensor dx = backward.new_grad(op.x)) backward.emit(LinearInputGrad{dy, op.weight, dx, op.fp8});
  if (const Tensor dweight = backward.new_grad(op.weight))
    backward.emit(LinearWeightGrad{op.x, dy, dweight, op.fp8});
  if (const Tensor dbias = backward.new_grad(op.bias)) backward.emit(BiasGrad{dy, dbias});
}

void linear_onnx(const Linear& op, OnnxWriter& onnx) {
  const Shape& shape = op.weight.shape;
  const bool is_sequence = op.y.shape.is_spatial();
  std::vector inputs{
      is_sequence ? onnx.reshape(onnx.get_nhwc(op.x), {-1, shape.c}) : onnx.node("Flatten", {onnx.get(op.x)}),
      onnx.get_parameter_as(op.weight, {shape.n, shape.sample_size()})};
  if (op.bias) inputs.push_back(onnx.get_parameter_as(op.bias, {shape.n}));
  const OnnxWriter::Name y = onnx.node("Gemm", inputs, {{"transB", 1}});
  if (is_sequence) return onnx.set_nhwc(op.y, onnx.reshape(y, {-1, 1, op.y.shape.w, shape.n}));
  onnx.set(op.y, onnx.reshape_like(y, op.y.shape));
}

void pad_linear(const Linear& op, Padding& padding) {
  const bool pads_x =
      padding.is_padded(op.x) || (padding.is_worth_padding(op.x) && !op.weight.shape.is_spatial());
  const bool pads_y = padding.is_worth_padding(op.y);
  const Tensor x = pads_x ? padding.input(op.x) : padding.plain(op.x);
  const Tensor y = pads_y ? padding.output(op.y) : op.y;
  padding.emit(Linear{x, padding.weight(op.weight, y.shape.c, x.shape.c),
                      pads_y ? padding.per_channel(op.bias) : padding.plain(op.bias), y, op.fp8});
}

const Registration linear_registration([] {
  register_layer("linear", read_linear);
  register_op<Linear>({.cpu = linear_cpu, .vjp = linear_vjp, .onnx = linear_onnx, .pad = pad_linear});
  register_op<LinearInputGrad>({.cpu = linear_input_grad_cpu});
  register_op<LinearWeightGrad>({.cpu = linear_weight_grad_cpu});
});

}  // namespace
}  // namespace gputrain::nn
