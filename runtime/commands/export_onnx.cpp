// Field numbers are those of onnx.proto. Every value inside has four axes; a vector is [N, C, 1, 1].
#include "runtime/commands/export_onnx.hpp"

#include <fmt/format.h>

#include <numbers>

#include "nn/model/trace.hpp"
#include "runtime/base/build_info.hpp"
#include "runtime/formats/protobuf.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {
namespace {

using Name = std::string;
using Integers = std::vector<std::int64_t>;
using Attributes = std::vector<Message>;

enum OnnxType { onnx_float = 1, onnx_int64 = 7 };

Message attribute(const char* name, int type) { return Message().text(1, name).integer(20, type); }
Message float_attribute(const char* name, float value) { return attribute(name, 1).single(2, value); }
Message int_attribute(const char* name, int value) { return attribute(name, 2).integer(3, value); }
Message text_attribute(const char* name, const char* value) { return attribute(name, 3).text(4, value); }
Message ints_attribute(const char* name, const Integers& values) {
  Message message = attribute(name, 7);
  for (const std::int64_t value : values) message.integer(8, value);
  return message;
}

Attributes window_attributes(const nn::Window& window, const Attributes& more) {
  Attributes all{
      ints_attribute("kernel_shape", {window.kernel.h, window.kernel.w}),
      ints_attribute("strides", {window.stride.h, window.stride.w}),
      ints_attribute("pads", {window.padding.h, window.padding.w, window.padding.h, window.padding.w})};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

// With 0, which Reshape takes for "as it is", in place of the batch.
Integers sides_of(const nn::Shape& shape) {
  return shape.is_spatial() ? Integers{0, shape.c, shape.h, shape.w} : Integers{0, shape.c};
}

Message value_info(const char* name, const nn::Shape& shape) {
  Message dimensions;
  for (const std::int64_t side : sides_of(shape))
    dimensions.nested(1, side == 0 ? Message().text(2, "batch") : Message().integer(1, side));
  return Message().text(1, name).nested(
      2, Message().nested(1, Message().integer(1, onnx_float).nested(2, dimensions)));
}

class GraphWriter {
 public:
  explicit GraphWriter(const StoredModel& model) : model_(model) {}

  Message write(const Settings& settings) {
    const Scaling& scaling = model_.scaling;
    Name x = model_.input.is_spatial() ? "input" : as_vector("input");
    x = node("Sub", {x, by_channel(scaling.inputs.mean, model_.input)});
    x = apply_all(settings.model.layers, node("Div", {x, by_channel(scaling.inputs.std, model_.input)}));
    x = reshaped(x, {0, model_.output.c, model_.output.h, model_.output.w});
    if (settings.train.is_regression()) {
      x = node("Mul", {x, by_channel(scaling.targets.std, model_.output)});
      x = node("Add", {x, by_channel(scaling.targets.mean, model_.output)});
    }
    node("Reshape", {x, integers(sides_of(model_.output))}, {}, "output");
    return graph_.text(2, "gputrain")
        .nested(11, value_info("input", model_.input))
        .nested(12, value_info("output", model_.output));
  }

 private:
  Name node(const char* type, const std::vector<Name>& inputs, const Attributes& attributes = {},
            Name output = "") {
    if (output.empty()) output = fmt::format("{}_{}", type, count_++);
    Message message;
    for (const Name& input : inputs) message.text(1, input);
    for (const Message& each : attributes) message.nested(5, each);
    graph_.nested(1, message.text(2, output).text(3, output).text(4, type));
    return output;
  }

  template <class T>
  Name constant(const Integers& sides, const std::vector<T>& values, Name name = "") {
    if (name.empty()) name = fmt::format("constant_{}", count_++);
    Message tensor;
    for (const std::int64_t side : sides) tensor.integer(1, side);
    tensor.integer(2, std::is_same_v<T, float> ? onnx_float : onnx_int64).text(8, name);
    graph_.nested(5,
                  tensor.text(9, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}));
    return name;
  }

  Name integers(const Integers& values) { return constant({std::ssize(values)}, values); }
  Name scalar(float value) { return constant({}, std::vector{value}); }
  Name by_channel(const std::vector<double>& values, const nn::Shape& shape) {
    return constant({1, shape.c, 1, 1}, std::vector<float>(values.begin(), values.end()));
  }
  Name reshaped(const Name& x, const Integers& sides) { return node("Reshape", {x, integers(sides)}); }
  Name as_vector(const Name& x) { return reshaped(node("Flatten", {x}), {0, 0, 1, 1}); }

  // x, and then the layer's tensors.
  std::vector<Name> with_tensors(const Name& x, const std::vector<const char*>& parts) {
    std::vector<Name> names{x};
    for (const char* part : parts) {
      const auto stored = model_.tensors.tensors.find(layer_ + "." + part);
      if (stored != model_.tensors.tensors.end())
        names.push_back(constant(stored->second.shape, stored->second.values, stored->first));
    }
    return names;
  }

  Name apply_all(const nn::Layers& layers, Name x) {
    for (const nn::Layer& layer : layers) {
      layer_ = layer.name;
      x = std::visit([&](const auto& kind) { return apply(kind, x); }, layer.kind);
    }
    return x;
  }

  Name apply(const nn::ConvLayer& layer, const Name& x) {
    const nn::Extent& gaps = layer.window.dilation;
    return node("Conv", with_tensors(x, {"weight", "bias"}),
                window_attributes(layer.window, {ints_attribute("dilations", {gaps.h, gaps.w}),
                                                 int_attribute("group", layer.groups)}));
  }
  Name apply(const nn::LinearLayer& /*layer*/, const Name& x) {
    return reshaped(
        node("Gemm", with_tensors(node("Flatten", {x}), {"weight", "bias"}), {int_attribute("transB", 1)}),
        {0, 0, 1, 1});
  }
  Name apply(const nn::BatchNormLayer& layer, const Name& x) {
    return node("BatchNormalization", with_tensors(x, {"weight", "bias", "running_mean", "running_var"}),
                {float_attribute("epsilon", layer.eps)});
  }
  Name apply(const nn::ActivationLayer& layer, const Name& x) {
    using enum nn::Activation;
    if (layer.kind == silu) return node("Mul", {x, node("Sigmoid", {x})});
    if (layer.kind != gelu)
      return node(layer.kind == relu ? "Relu" : layer.kind == tanh ? "Tanh" : "Sigmoid", {x});
    const Name twice_cdf =
        node("Add", {node("Erf", {node("Div", {x, scalar(std::numbers::sqrt2_v<float>)})}), scalar(1)});
    return node("Mul", {node("Mul", {x, twice_cdf}), scalar(0.5F)});
  }
  Name apply(const nn::MaxPoolLayer& layer, const Name& x) {
    return node("MaxPool", {x}, window_attributes(layer.window, {}));
  }
  Name apply(const nn::AvgPoolLayer& layer, const Name& x) {
    return node("AveragePool", {x}, window_attributes(layer.window, {int_attribute("count_include_pad", 1)}));
  }
  Name apply(const nn::GlobalAvgPoolLayer& /*layer*/, const Name& x) {
    return node("GlobalAveragePool", {x});
  }
  Name apply(const nn::UpsampleLayer& layer, const Name& x) {
    const auto factor = static_cast<float>(layer.factor);
    return node("Resize", {x, "", constant({4}, std::vector<float>{1, 1, factor, factor})},
                {text_attribute("coordinate_transformation_mode", "asymmetric"),
                 text_attribute("nearest_mode", "floor")});
  }
  Name apply(const nn::FlattenLayer& /*layer*/, const Name& x) { return as_vector(x); }
  static Name apply(const nn::DropoutLayer& /*layer*/, const Name& x) { return x; }
  Name apply(const nn::ResidualLayer& layer, const Name& x) {
    return node("Add", {apply_all(layer.layers, x), apply_all(layer.shortcut, x)});
  }
  Name apply(const nn::ConcatLayer& layer, const Name& x) {
    return node("Concat", {x, apply_all(layer.layers, x)}, {int_attribute("axis", 1)});
  }

  const StoredModel& model_;
  Message graph_;
  std::string layer_;
  int count_ = 0;
};

// The layers, once the file's tensors are known to fit them.
Settings checked_settings(const StoredModel& model) {
  Config config = Config::parse("data: {format: synthetic, shape: [1]}");
  Settings settings = read_settings(
      config.set("model", model.yaml, model.file).set_text("train.loss", model.loss, model.file));
  nn::Graph graph;
  nn::ModelState state(graph, nn::DType::f32);
  try {
    trace(graph, state, settings.model.layers, graph.add(model.input, nn::DType::f32),
          {.training = false, .output = model.output});
  } catch (const nn::ModelError& error) {
    settings.refuse(error);
  }
  matching_weights(model.tensors, state.parameters, settings);
  return settings;
}

}  // namespace

std::string to_onnx(const fs::path& weights_file) {
  constexpr int ir_version = 8;
  constexpr int opset = 17;
  const StoredModel model = read_model_file(weights_file);
  Message onnx;
  onnx.integer(1, ir_version)
      .text(2, "gputrain")
      .text(3, build::version)
      .nested(8, Message().integer(2, opset));
  onnx.nested(7, GraphWriter(model).write(checked_settings(model)));
  for (const auto& [key, value] : encoding_as_metadata(model.scaling.encoding))
    onnx.nested(14, Message().text(1, key).text(2, value));
  if (onnx.bytes().size() >= std::size_t{1} << 31)
    throw InputError("the model is over ONNX's limit of 2 GiB\nload its weights in PyTorch instead");
  return onnx.bytes();
}

}  // namespace gputrain
