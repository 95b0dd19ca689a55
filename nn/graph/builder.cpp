#include "nn/graph/builder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "nn/graph/layer_ops.hpp"

namespace gputrain::nn {

Dims Value::dims() const {
  const Shape& shape = tensor.shape;
  return is_sequence() ? Dims{shape.w, shape.c} : is_flat() ? Dims{shape.sample_size()} : shape.sample_dims();
}

Forward trace(Graph& graph, ParameterStore& store, const Layer& model, const Tensor& input,
              const TraceOptions& options) {
  Builder builder(graph, store, options);
  builder.check_sample_size(1.0 * input.shape.h * input.shape.w * input.shape.c);
  if (input.type == DType::i32) builder.tokens_ = input;
  const Value output = model.forward(builder, {input, builder.tokens_ ? Form::sequence : Form::image});
  // An output of the wrong shape is blamed on the model's last layer.
  builder.scope_ = builder.last_finished_;
  builder.forward_.output = builder.fit_to_targets(output);
  return std::move(builder.forward_);
}

Value Builder::apply(const std::string& name, const Layer& layer, const Value& input) {
  const Scope parent = std::exchange(
      scope_, {full_name(name), layer.kind, layer.origin.empty() ? scope_.origin : layer.origin});
  constexpr std::size_t max_layers = 50'000;
  const std::size_t line = forward_.layers.size();
  if (line == max_layers) fail(fmt::format("the model has more than {} layers\nuse fewer", max_layers));
  forward_.layers.push_back({scope_.name, layer.kind});
  const Value output = layer.forward(*this, input);
  forward_.layers[line].output = output.dims();
  last_finished_ = std::exchange(scope_, parent);
  return output;
}

void Builder::emit(const Op& op) {
  if (tokens_ && std::ranges::count(op.access().reads, tokens_.buffer, &Tensor::buffer) > 0)
    fail(
        "it needs numbers to compute with, but its input is tokens\nstart the model with `embedding`, or use "
        "a language model such as gpt2");
  forward_.ops.push_back(op);
}

Tensor Builder::new_tensor(const Shape& shape, DType type) {
  check_sample_size(1.0 * shape.h * shape.w * shape.c);
  return graph_.add(shape, type);
}

Tensor Builder::compute_parameter(const Parameter& parameter) {
  const Parameter& declared = declare(parameter, store_.compute_type);
  return store_.compute_type == DType::f32 ? declared.value : declared.half;
}

std::vector<Tensor> Builder::adjacent_parameters(const std::vector<Parameter>& parts) {
  std::vector<Tensor> tensors;
  for (const Parameter& part : parts) {
    const Parameter& declared =
        declare(part, store_.compute_type, tensors.empty() ? Tensor{} : tensors.back());
    tensors.push_back(store_.compute_type == DType::f32 ? declared.value : declared.half);
  }
  return tensors;
}

void Builder::list_parameters_by_layer(const std::vector<std::string>& children) {
  std::vector<std::string> prefixes;
  prefixes.reserve(children.size());
  for (const std::string& child : children) prefixes.push_back(full_name(child));
  store_.sort_by_prefix(prefixes);
}

Tensor Builder::statistic(const Parameter& parameter, bool updates) {
  const Parameter& declared = declare(parameter, DType::f32);
  if (!updates) return declared.value;
  if (!updated_statistics_.insert(declared.name).second)
    fail("its running statistics would be updated twice in one pass\ngive each use a layer of its own");
  return declared.gradient;
}

const Parameter& Builder::declare(Parameter parameter, DType type, const Tensor& after) {
  const Shape shape = parameter.shape;
  // This bound is far above any memory, and keeps every count of bytes and rows from overflowing.
  const double values = 1.0 * shape.n * shape.h * shape.w * shape.c;
  if (values + static_cast<double>(store_.length()) >= 0x1p37)
    fail(
        "the model has more than 2^37 parameters, which is the limit\nmake this layer smaller, or pool "
        "before it");
  check_sample_size(values / shape.n);
  parameter.name = full_name(parameter.name);
  parameter.is_base = declares_base;
  const Parameter& declared = store_.declare(graph_, std::move(parameter), type, after);
  if (declared.shape != shape)
    fail(
        fmt::format("{} is shared with a layer that needs another shape\nrename one of them", declared.name));
  return declared;
}

std::string Builder::full_name(const std::string& name) const {
  return scope_.name.empty() || name.empty() ? scope_.name + name : scope_.name + "." + name;
}

Tensor Builder::cached_keys_and_values(int channels) {
  Tensor& cached = options_.cache->layers[scope_.name];
  if (!cached)
    cached =
        graph_.add({options_.cache->capacity, 1, 1, channels}, store_.compute_type, Lifetime::persistent);
  return cached;
}

Tensor Builder::require_image(const Value& value) const {
  if (value.is_flat()) {
    fail(fmt::format(
        "{} needs an image, but its input is a vector of {}\nmove it before the flatten or linear layer",
        scope_.kind, value.tensor.shape.sample_size()));
  }
  if (value.is_sequence()) {
    fail(fmt::format("{} needs an image, but its input is a sequence of {}\n{}", scope_.kind,
                     tokens_ ? "tokens" : "patches",
                     tokens_ ? "use a language model such as gpt2, or layers such as `transformer`"
                             : "move it before `patches`"));
  }
  return value.tensor;
}

Tensor Builder::require_sequence(const Value& value) const {
  if (!value.is_sequence()) {
    fail(fmt::format("{} needs a sequence, but its input is {}\nput `patches` before it", scope_.kind,
                     format_dims(value.dims())));
  }
  return value.tensor;
}

Tensor Builder::materialize_flatten(const Value& value) {
  const Shape& shape = value.tensor.shape;
  return value.is_flat() ? transpose(value.tensor, shape.h * shape.w, shape.flattened()) : value.tensor;
}

Tensor Builder::transpose(const Tensor& x, int rows, const Shape& shape) {
  if (rows == 1 || rows == shape.sample_size()) return x.reshaped(shape);
  const Tensor y = new_tensor(shape);
  emit(Transpose{x, y, rows});
  return y;
}

// A vector of the right length is reshaped to an image, as PyTorch's view would do it.
Tensor Builder::fit_to_targets(const Value& value) {
  const Tensor output = materialize_flatten(value);
  const Shape wanted = options_.output.with_rows(output.shape.n);
  if (!options_.must_fit_targets) return output;
  if (tokens_ && !(value.is_sequence() && output.shape == wanted)) {
    fail(fmt::format(
        "the model's output is {}, but it must score {} tokens at each of {} positions\nend it with `linear: "
        "auto`, and neither pool nor flatten",
        format_dims(value.dims()), wanted.c, wanted.w));
  }
  if (!tokens_ && value.is_sequence()) {
    fail(fmt::format(
        "the model's output is a sequence of {}, but the targets need {}\nend the model with global_avg_pool "
        "and `linear: auto`",
        format_dims(value.dims()), format_sample(wanted)));
  }
  if (output.shape == wanted) return output;
  if (output.shape.is_spatial() || output.size() != wanted.size()) {
    fail(fmt::format("the model's output is {}, but the targets need {}\n{}", format_sample(output.shape),
                     format_sample(wanted),
                     wanted.is_spatial()
                         ? "keep the height and width, and end with `conv: {channels: auto, kernel: 1}`"
                         : "end the model with `linear: auto`; data.classes sets the number of classes"));
  }
  return transpose(output, wanted.c, wanted);
}

Shape Builder::window_output_shape(const Window& window, const Shape& input, int channels) const {
  const Shape output = window.output_shape(input, channels);
  if (output.h == 0 || output.w == 0) {
    fail(
        fmt::format("{}'s {}x{} window does not fit its {}x{} input\nuse larger inputs, a smaller kernel, "
                    "padding, or less pooling before it",
                    scope_.kind, window.kernel.h, window.kernel.w, input.h, input.w));
  }
  return output;
}

// A flatten turns a whole sample into one axis, so a sample has the same limit as an axis.
void Builder::check_sample_size(double values) const {
  if (values <= std::numeric_limits<int>::max()) return;
  fail(
      fmt::format("a single sample would have {:.3g} values, and the limit is 2^31\nuse smaller inputs or "
                  "fewer channels",
                  values));
}

void Builder::fail(const std::string& problem) const {
  throw ModelError(scope_.origin, scope_.name.empty() ? problem : "layer " + scope_.name + ": " + problem);
}

}  // namespace gputrain::nn
