// patches: cuts an image into squares, and turns each into one position of a sequence, as a ViT does.
#include "nn/layers/sequence_layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

// Files hold such a parameter with a leading axis of 1.
Tensor declare_vectors(Builder& builder, Parameter parameter, int count, int width) {
  parameter.shape = {count, 1, 1, width};
  parameter.torch_shape = {1, count, width};
  return builder.parameter(parameter);
}

}  // namespace

Value image_to_sequence(Builder& builder, const Value& image, const Parameter& positions,
                        const std::optional<Parameter>& class_token) {
  const Shape& shape = image.tensor.shape;
  const Tensor x = image.tensor.reshaped({shape.n, 1, shape.h * shape.w, shape.c});
  const Tensor token = class_token ? declare_vectors(builder, *class_token, 1, shape.c) : Tensor{};
  const Tensor y = builder.new_tensor({shape.n, 1, x.shape.w + (token ? 1 : 0), shape.c});
  builder.emit(
      CustomOp{.name = "add_positions",
               .inputs = {{"x", x}},
               .parameters = {{"token", token},
                              {"positions", declare_vectors(builder, positions, y.shape.w, shape.c)}},
               .outputs = {{"y", y}}});
  return {y, Form::sequence};
}

Value first_position(Builder& builder, const Value& sequence) {
  const Tensor& x = sequence.tensor;
  const Tensor y = builder.new_tensor({x.shape.n, 1, 1, x.shape.c});
  builder.emit(SliceChannels{x.reshaped(x.shape.flattened()), y, 0, x.shape.c});
  return {y, Form::flat};
}

namespace {

Layer read_patches(LayerOptions& options) {
  if (!options.is_map()) options.fail_as_not(LayerOptions::whole, "a map like {size: 4, width: 128}");
  options.allow({"size", "width"});
  const Extent size = options.extent("size", 1);
  return {"patches", [projection = conv({options.integer("width", width_range), {size, size}})](
                         Builder& builder, const Value& input) {
            builder.require_image(input);
            return image_to_sequence(builder, builder.apply("proj", projection, input),
                                     {.name = "pos_embed", .initializer = {Initializer::normal, 0.02F}});
          }};
}

// Returns how many values of each sample of y come before those of x.
int prefix_size(const CustomOp& op) { return op["token"] ? op["y"].shape.c : 0; }

void add_positions_cpu(const CustomOp& op, const cpu::Context& ctx) {
  ctx.fill(op["y"], [size = op["y"].shape.sample_size(), prefix = prefix_size(op), x = ctx.data(op["x"]),
                     token = ctx.data(op["token"]), positions = ctx.data(op["positions"])](std::int64_t i) {
    const std::int64_t in_sample = i % size;
    return positions[in_sample] + (in_sample < prefix ? token[in_sample] : x[i - (i / size + 1) * prefix]);
  });
}

void add_positions_vjp(const CustomOp& op, Backward& backward) {
  const Tensor dy = backward.grad(op["y"]).reshaped(op["y"].shape.flattened());
  const int prefix = prefix_size(op);
  if (const Tensor dx = backward.new_grad(op["x"]))
    backward.emit(SliceChannels{dy, dx.reshaped(dx.shape.flattened()), prefix, dy.shape.c - prefix});
  const Tensor sums = backward.new_scratch(vector_shape(dy.shape.c));
  backward.emit(BiasGrad{dy, sums});
  backward.pass_grad(op["positions"], sums);
  if (prefix > 0) backward.pass_grad(op["token"], sums.slice(0, vector_shape(prefix)));
}

void add_positions_onnx(const CustomOp& op, OnnxWriter& onnx) {
  auto x = onnx.get_nhwc(op["x"]);
  if (op["token"]) {
    const auto first = onnx.slice(x, 2, 0, 1);
    x = onnx.node("Concat", {onnx.node("Expand", {onnx.get(op["token"]), onnx.node("Shape", {first})}), x},
                  {{"axis", 2}});
  }
  onnx.set_nhwc(op["y"], onnx.node("Add", {x, onnx.get(op["positions"])}));
}

const Registration patches_registration([] {
  register_layer("patches", read_patches);
  register_op("add_positions",
              {.cpu = add_positions_cpu, .vjp = add_positions_vjp, .onnx = add_positions_onnx});
});

}  // namespace
}  // namespace gputrain::nn
