#include "nn/model/trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace gputrain::nn {
namespace {

// Kernels index with 32 bits.
constexpr double max_elements = std::numeric_limits<std::int32_t>::max();

double element_count(const Shape& shape) { return 1.0 * shape.n * shape.h * shape.w * shape.c; }

// A flattened tensor stays in NHWC order for as long as possible: a linear layer orders its weights to match.
struct Value {
  Tensor tensor;
  bool flat = false;
};

class Tracer {
 public:
  Tracer(Graph& graph, ModelState& state, const TraceOptions& options)
      : graph_(graph), state_(state), options_(options) {}

  Forward run(const Layers& layers, const Tensor& input) {
    check_size(input.shape);
    const Tensor output = fitted_to_targets(apply_all(layers, {input}));
    return {std::move(ops_), output};
  }

 private:
  Value apply_all(const Layers& layers, Value value) {
    for (const Layer& layer : layers) {
      layer_ = &layer;
      value = std::visit([&](const auto& kind) { return apply(kind, value); }, layer.kind);
    }
    return value;
  }

  Value apply_inner(const Layers& layers, const Value& value) {
    const Layer* outer = layer_;
    const Value result = apply_all(layers, value);
    layer_ = outer;
    return result;
  }

  Value apply(const ConvLayer& layer, const Value& in) {
    const Tensor x = image(in, "conv");
    const int channels = layer.channels.value_or(options_.output.c);
    if (x.shape.c % layer.groups != 0 || channels % layer.groups != 0) {
      fail(
          fmt::format("conv cannot split {} input and {} output channels into {} groups\nuse a `groups` that "
                      "divides both",
                      x.shape.c, channels, layer.groups));
    }
    const Shape shape{channels, layer.window.kernel.h, layer.window.kernel.w, x.shape.c / layer.groups};
    const Initializer by_fan_out{Initializer::normal,
                                 static_cast<float>(std::sqrt(2.0 / channels / shape.h / shape.w))};
    const Tensor weight = declare({"weight",
                                   Role::weight,
                                   shape,
                                   {shape.n, shape.c, shape.h, shape.w},
                                   layer.kaiming_normal ? by_fan_out : by_fan_in(shape)});
    const Tensor y = activation(slid(layer.window, x.shape, channels, "conv"));
    ops_.emplace_back(Conv{x, narrow(weight), y, layer.window});
    if (!layer.bias) return {y};
    const Tensor biased = graph_.add_like(y);
    ops_.emplace_back(AddBias{y, declare_vector("bias", Role::bias, channels, by_fan_in(shape)), biased});
    return {biased};
  }

  Value apply(const LinearLayer& layer, const Value& in) {
    const Tensor& x = in.tensor;
    if (!in.flat && x.shape.is_spatial()) {
      fail(fmt::format("linear needs a vector, but its input is {}\nput flatten or global_avg_pool before it",
                       describe_sample(x.shape)));
    }
    const int features = layer.features.value_or(static_cast<int>(options_.output.sample_size()));
    const Shape shape = x.shape.with_rows(features);
    const Tensor weight =
        declare({"weight", Role::weight, shape, {features, shape.sample_size()}, by_fan_in(shape)});
    const Tensor bias =
        layer.bias ? narrow(declare_vector("bias", Role::bias, features, by_fan_in(shape))) : Tensor{};
    const Tensor y = activation({x.shape.n, 1, 1, features});
    ops_.emplace_back(Linear{x, narrow(weight), bias, y});
    return {y, true};
  }

  Value apply(const BatchNormLayer& layer, const Value& in) {
    const Tensor x = settled(in);
    const bool training = options_.training && !is_frozen(layer_->name + ".running_mean");
    if (training && x.shape.pixels() < 2) {
      fail(
          "batch_norm would see one value per channel, which has no variance\n"
          "give each pass at least 2 samples: raise train.batch_size, or lower train.accumulate or the "
          "number of ranks");
    }
    const int channels = x.shape.c;
    const auto statistic = [&](const char* name, Role role, float start) {
      const Tensor running = declare(
          {name, role, vector_shape(channels), {channels}, {Initializer::constant, start}, layer.momentum});
      return training ? state_.gradients.slice(running.offset, running.shape) : running;
    };
    const BatchNorm op{
        .x = x,
        .gamma = declare_vector("weight", Role::norm_weight, channels, {Initializer::constant, 1}),
        .beta = declare_vector("bias", Role::norm_bias, channels, {}),
        .mean = statistic("running_mean", Role::running_mean, 0),
        .variance = statistic("running_var", Role::running_variance, 1),
        .saved = graph_.add({BatchNorm::saved_rows, 1, 1, channels}, DType::f32),
        .y = graph_.add_like(x),
        .eps = layer.eps,
        .share = options_.share,
        .training = training};
    ops_.emplace_back(op);
    return {op.y, in.flat};
  }

  Value apply(const ActivationLayer& layer, const Value& in) {
    const Tensor y = graph_.add_like(in.tensor);
    ops_.emplace_back(Activate{in.tensor, y, layer.kind});
    return {y, in.flat};
  }

  Value apply(const MaxPoolLayer& layer, const Value& in) {
    const Tensor x = image(in, "max_pool");
    const Tensor y = activation(slid(layer.window, x.shape, x.shape.c, "max_pool"));
    ops_.emplace_back(MaxPool{x, graph_.add(y.shape, DType::i32), y, layer.window});
    return {y};
  }

  Value apply(const AvgPoolLayer& layer, const Value& in) {
    const Tensor x = image(in, "avg_pool");
    const Tensor y = activation(slid(layer.window, x.shape, x.shape.c, "avg_pool"));
    const auto area = static_cast<float>(layer.window.kernel.h * layer.window.kernel.w);
    ops_.emplace_back(WindowGather{x, y, layer.window, 1 / area});
    return {y};
  }

  Value apply(const GlobalAvgPoolLayer& /*layer*/, const Value& in) {
    const Shape shape = image(in, "global_avg_pool").shape;
    return apply(AvgPoolLayer{{{shape.h, shape.w}, {shape.h, shape.w}}}, in);
  }

  Value apply(const UpsampleLayer& layer, const Value& in) {
    const Tensor x = image(in, "upsample");
    check_size(x.shape, 1.0 * layer.factor * layer.factor);
    const Tensor y = activation({x.shape.n, x.shape.h * layer.factor, x.shape.w * layer.factor, x.shape.c});
    ops_.emplace_back(WindowScatter{x, y, Window::square(layer.factor, layer.factor, 0)});
    return {y};
  }

  static Value apply(const FlattenLayer& /*layer*/, const Value& in) { return {in.tensor, true}; }

  Value apply(const DropoutLayer& layer, const Value& in) {
    const int number = dropout_layers_++;
    if (!options_.training || layer.rate == 0) return in;
    const Tensor y = graph_.add_like(in.tensor);
    ops_.emplace_back(Dropout{in.tensor, options_.keys, y, layer.rate, number});
    return {y, in.flat};
  }

  // The shortcut goes first, so that the main branch's last op is next to the sum.
  Value apply(const ResidualLayer& layer, const Value& in) {
    const Tensor shortcut = settled(apply_inner(layer.shortcut, in));
    const Value main = apply_inner(layer.layers, in);
    const Tensor branch = settled(main);
    if (branch.shape != shortcut.shape) {
      fail(
          fmt::format("residual cannot add its layers' output {} to {}\nkeep the shape, or give it a "
                      "`shortcut` that makes the same change",
                      describe_sample(branch.shape), describe_sample(shortcut.shape)));
    }
    const Tensor y = graph_.add_like(branch);
    ops_.emplace_back(Add{branch, shortcut, y});
    return {y, main.flat};
  }

  Value apply(const ConcatLayer& layer, const Value& in) {
    const Tensor a = settled(in);
    const Tensor b = settled(apply_inner(layer.layers, in));
    if (a.shape.h != b.shape.h || a.shape.w != b.shape.w) {
      fail(
          fmt::format("concat cannot join its input {} with its layers' output {}\nthey must end at the "
                      "height and width that they began with",
                      describe_sample(a.shape), describe_sample(b.shape)));
    }
    check_size(a.shape, 1 + 1.0 * b.shape.c / a.shape.c);
    const Tensor y = activation(a.shape.with_channels(a.shape.c + b.shape.c));
    ops_.emplace_back(Concat{a, b, y});
    return {y, in.flat};
  }

  Tensor fitted_to_targets(const Value& value) {
    const Tensor output = settled(value);
    const Shape wanted = options_.output.with_rows(output.shape.n);
    if (!options_.must_fit_targets || output.shape == wanted) return output;
    if (output.shape.is_spatial() || output.size() != wanted.size()) {
      fail(fmt::format("the model's output is {}, but the targets need {}\n{}", describe_sample(output.shape),
                       describe_sample(wanted),
                       wanted.is_spatial()
                           ? "keep the height and width, and end with `conv: {channels: auto, kernel: 1}`"
                           : "end the model with `linear: auto`; data.classes sets the number of classes"));
    }
    return transposed(output, wanted.c, wanted);
  }

  // With a flatten carried out, in PyTorch's order.
  Tensor settled(const Value& value) {
    const Shape& shape = value.tensor.shape;
    if (!value.flat) return value.tensor;
    return transposed(value.tensor, shape.h * shape.w,
                      {shape.n, 1, 1, static_cast<int>(shape.sample_size())});
  }

  Tensor transposed(const Tensor& x, int rows, const Shape& shape) {
    if (rows == 1 || rows == shape.sample_size()) return x.reshaped(shape);
    const Tensor y = activation(shape);
    ops_.emplace_back(Transpose{x, y, rows});
    return y;
  }

  Tensor image(const Value& value, const char* kind) const {
    if (value.flat) {
      fail(fmt::format(
          "{} needs an image, but its input is a vector of {}\nmove it before the flatten or linear layer",
          kind, value.tensor.shape.sample_size()));
    }
    return value.tensor;
  }

  Shape slid(const Window& window, const Shape& input, int channels, const char* kind) const {
    const Shape output = window.output(input, channels);
    if (output.h == 0 || output.w == 0) {
      fail(
          fmt::format("{}'s {}x{} window does not fit its {}x{} input\nuse larger inputs, a smaller kernel, "
                      "padding, or less pooling before it",
                      kind, window.kernel.h, window.kernel.w, input.h, input.w));
    }
    return output;
  }

  Tensor activation(const Shape& shape) {
    check_size(shape);
    return graph_.add(shape, state_.compute_weights.type);
  }

  void check_size(const Shape& shape, double times = 1) const {
    if (element_count(shape) * times <= max_elements) return;
    fail(
        fmt::format("a pass of {} samples needs a tensor of {:.3g} values, and the limit is 2^31\nraise "
                    "train.accumulate, or lower train.batch_size",
                    shape.n, element_count(shape) * times));
  }

  Tensor declare(Parameter parameter) {
    parameter.name = layer_->name + "." + parameter.name;
    parameter.is_frozen = is_frozen(parameter.name);
    const char* too_many =
        "the model has more than 2^31 parameters, which is the limit\nmake this layer smaller, or pool "
        "before it";
    if (element_count(parameter.shape) > max_elements) fail(too_many);
    const Parameter& placed = state_.parameters.declare(std::move(parameter));
    if (static_cast<double>(state_.parameters.size) > max_elements) fail(too_many);
    for (Tensor* flat : {&state_.weights, &state_.compute_weights, &state_.gradients}) {
      flat->shape = vector_shape(state_.parameters.size);
      graph_.buffers[flat->buffer].bytes = flat->bytes();
    }
    return state_.weights.slice(placed.offset, placed.shape);
  }

  bool is_frozen(std::string name) const {
    if (name.ends_with(".running_var")) name.replace(name.size() - 3, 3, "mean");  // the two go together
    return std::ranges::any_of(state_.frozen,
                               [&](const std::string& pattern) { return starts_with_parts(name, pattern); });
  }

  Tensor declare_vector(const char* name, Role role, int length, const Initializer& initializer) {
    return declare({name, role, vector_shape(length), {length}, initializer});
  }

  Tensor narrow(const Tensor& weight) const {
    return state_.compute_weights.slice(weight.offset, weight.shape);
  }

  static Initializer by_fan_in(const Shape& weight) {
    return {Initializer::uniform, static_cast<float>(1 / std::sqrt(weight.sample_size()))};
  }

  [[noreturn]] void fail(const std::string& problem) const {
    if (layer_ == nullptr) throw ModelError("", problem);
    throw ModelError(layer_->origin, fmt::format("layer {}: {}", layer_->name, problem));
  }

  Graph& graph_;
  ModelState& state_;
  const TraceOptions& options_;
  const Layer* layer_ = nullptr;
  int dropout_layers_ = 0;
  Program ops_;
};

}  // namespace

ModelState::ModelState(Graph& graph, DType compute_type) {
  const auto flat = [&](DType type) {
    return graph.add(vector_shape(parameters.size), type, Lifetime::persistent);
  };
  weights = flat(DType::f32);
  compute_weights = compute_type == DType::f32 ? weights : flat(compute_type);
  gradients = flat(DType::f32);
}

Forward trace(Graph& graph, ModelState& state, const Layers& layers, const Tensor& input,
              const TraceOptions& options) {
  return Tracer(graph, state, options).run(layers, input);
}

std::string describe_sample(const Shape& shape) {
  return shape.is_spatial() ? fmt::format("[{}, {}, {}]", shape.c, shape.h, shape.w)
                            : fmt::format("[{}]", shape.c);
}

}  // namespace gputrain::nn
