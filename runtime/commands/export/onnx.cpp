// Each op exports itself through an nn::OnnxWriter. This file adds the normalisation around the ops, and
// encodes the result. The field numbers are those of onnx.proto.
#include <fmt/format.h>

#include "nn/graph/onnx_writer.hpp"
#include "runtime/base/build_info.hpp"
#include "runtime/commands/export/export.hpp"
#include "runtime/formats/protobuf.hpp"

namespace gputrain {
namespace {

enum OnnxElementType { onnx_float = 1, onnx_int64 = 7 };
enum OnnxAttributeType { float_attribute = 1, int_attribute = 2, string_attribute = 3, ints_attribute = 7 };

// Encodes an AttributeProto.
Message encode_attribute(const std::string& name, const nn::OnnxWriter::Attributes::mapped_type& value) {
  Message message = Message().text(1, name);
  if (const auto* number = std::get_if<float>(&value))
    return message.integer(20, float_attribute).single(2, *number);
  if (const auto* number = std::get_if<std::int64_t>(&value))
    return message.integer(20, int_attribute).integer(3, *number);
  if (const auto* text = std::get_if<std::string>(&value))
    return message.integer(20, string_attribute).text(4, *text);
  for (const std::int64_t item : std::get<nn::Dims>(value)) message.integer(8, item);
  return message.integer(20, ints_attribute);
}

// Encodes the ValueInfoProto of the graph's input or output, whose first axis is the batch.
Message encode_value_info(const char* name, const nn::Dims& sample) {
  Message dimensions = Message().nested(1, Message().text(2, "batch"));
  for (const std::int64_t length : sample) dimensions.nested(1, Message().integer(1, length));
  return Message().text(1, name).nested(
      2, Message().nested(1, Message().integer(1, onnx_float).nested(2, dimensions)));
}

// Builds a GraphProto.
class GraphWriter final : public nn::OnnxWriter {
 public:
  GraphWriter(const StoredModel& model, const TracedModel& traced, nn::ValueSource weights)
      : model_(model), traced_(traced), weights_(std::move(weights)) {}

  Message write(bool is_regression) {
    const Name centred =
        node("Sub", {reshape_like("input", model_.layout.input), per_channel(model_.inputs.mean)});
    set(traced_.input, node("Div", {centred, per_channel(model_.inputs.std)}));
    for (const nn::Op& op : traced_.forward.ops) nn::onnx_table().at(op.name())(op, *this);

    Name output = get(traced_.forward.output);
    if (is_regression)
      output = node(
          "Add", {node("Mul", {output, per_channel(model_.targets.std)}), per_channel(model_.targets.mean)});
    nn::Dims output_dims = model_.layout.output_dims();
    output_dims.insert(output_dims.begin(), 0);
    add_node("output", "Reshape", {output, integers(output_dims)}, {});
    return graph_.text(2, "gputrain")
        .nested(11, encode_value_info("input", model_.layout.input_dims()))
        .nested(12, encode_value_info("output", model_.layout.output_dims()));
  }

  Name get(const nn::Tensor& tensor) override {
    const auto parameter = std::ranges::find(traced_.parameters, tensor, &nn::Parameter::value);
    if (parameter != traced_.parameters.end()) return get_parameter_as(tensor, parameter->torch_shape);
    // A reshape emits no op, and only gives the buffer another shape.
    const auto& [name, shape] = activations_.at(tensor.buffer);
    const nn::Shape& wanted = tensor.shape;
    if (shape == wanted) return name;
    if (shape.c == wanted.c || shape.c == 1 || !shape.is_spatial()) return reshape_like(name, wanted);
    return transpose(reshape(transpose(name, {0, 2, 3, 1}), {0, wanted.h, wanted.w, wanted.c}), {0, 3, 1, 2});
  }

  bool is_parameter(const nn::Tensor& tensor) const override { return !activations_.contains(tensor.buffer); }

  // A parameter that several ops use is stored once.
  Name get_parameter_as(const nn::Tensor& tensor, const nn::Dims& dims) override {
    if (!is_parameter(tensor)) return reshape(activations_.at(tensor.buffer).first, dims);
    Name name;
    std::vector<float> values;
    for (const nn::Parameter& parameter : traced_.parameters) {
      const nn::Tensor& value = parameter.value;
      if (value.buffer != tensor.buffer || value.offset < tensor.offset ||
          value.offset >= tensor.offset + tensor.size())
        continue;
      name += (name.empty() ? "" : "+") + parameter.name;
      for_each_block(parameter, weights_, [&](std::int64_t /*first*/, std::span<const float> block) {
        values.insert(values.end(), block.begin(), block.end());
        to_torch_order(parameter, std::span(values).last(block.size()));
      });
    }
    return added_parameters_.insert(name).second ? add_initializer(name, dims, values) : name;
  }

  void set(const nn::Tensor& tensor, const Name& value) override {
    activations_[tensor.buffer] = {value, tensor.shape};
  }

  Name floats(const nn::Dims& dims, const std::vector<float>& values) override {
    return add_initializer(new_name("constant"), dims, values);
  }
  Name integers(const nn::Dims& values) override {
    return add_initializer(new_name("constant"), {std::ssize(values)}, values);
  }

 private:
  Name new_name(const std::string& kind) { return fmt::format("{}_{}", kind, name_count_++); }

  Name per_channel(const std::vector<double>& values) {
    return floats({1, std::ssize(values), 1, 1}, {values.begin(), values.end()});
  }

  Name emit_node(const std::string& type, const std::vector<Name>& inputs,
                 const Attributes& attributes) override {
    return add_node(new_name(type), type, inputs, attributes);
  }

  Name add_node(const Name& output, const std::string& type, const std::vector<Name>& inputs,
                const Attributes& attributes) {
    Message message;
    for (const Name& input : inputs) message.text(1, input);
    for (const auto& [name, value] : attributes) message.nested(5, encode_attribute(name, value));
    graph_.nested(1, message.text(2, output).text(3, output).text(4, type));
    return output;
  }

  template <class T>
  Name add_initializer(const Name& name, const nn::Dims& dims, const std::vector<T>& values) {
    Message tensor;
    for (const std::int64_t length : dims) tensor.integer(1, length);
    tensor.integer(2, std::is_same_v<T, float> ? onnx_float : onnx_int64).text(8, name);
    graph_.nested(5,
                  tensor.text(9, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}));
    return name;
  }

  const StoredModel& model_;
  const TracedModel& traced_;
  nn::ValueSource weights_;
  Message graph_;
  std::map<int, std::pair<Name, nn::Shape>> activations_;  // The value that each buffer holds, and its shape.
  std::set<Name> added_parameters_;
  int name_count_ = 0;
};

void check_onnx_size(std::size_t bytes) {
  if (bytes >= std::size_t{1} << 31)
    throw InputError("the model is over ONNX's limit of 2 GiB\nload its weights in PyTorch instead");
}

}  // namespace

void write_onnx(const InferenceRequest& request, const fs::path& file) try {
  constexpr int ir_version = 8;
  constexpr int opset = 17;
  const StoredModel model = read_model_file(request.run);
  if (model.layout.has_tokens())
    throw InputError(
        "language models are not exported to ONNX\nuse --hf, which writes a folder for transformers");
  OutputGuard guard(request.overwrite);
  guard.protect(model);
  // An ONNX file starts with its version, which is field 1, and then with another field of a low number.
  guard.check(file, [](std::string_view start) {
    return start.size() > 2 && start[0] == '\x08' && start[1] < ' ' && (start[2] & 7) == 2;
  });
  const auto [settings, traced, weights] =
      merge_adapter(model, settings_without_data(model, request.with_flags));
  check_onnx_size(count_trainable(traced.parameters) * sizeof(float));
  GraphWriter writer(model, traced, weights);

  Message onnx;
  onnx.integer(1, ir_version)
      .text(2, "gputrain")
      .text(3, build::version)
      .nested(8, Message().integer(2, opset));
  onnx.nested(7, writer.write(settings.train.is_regression()));
  // A user of the exported model needs these to prepare its inputs and to name its outputs.
  Json schema = model.schema.state;
  schema.update({{"class_names", model.schema.class_names}, {"target_columns", model.schema.target_columns}});
  for (const char* key : {"class_names", "resize", "columns", "target_columns"})
    onnx.nested(14, Message().text(1, key).text(2, json_text(schema[key])));
  check_onnx_size(onnx.bytes().size());
  write_output(file, onnx.bytes());
} catch (const nn::ModelError& error) {
  throw InputError(fmt::format("{} cannot be exported: {}", request.run.string(), error.what()));
}

}  // namespace gputrain
