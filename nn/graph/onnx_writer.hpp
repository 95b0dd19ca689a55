// The interface through which ops export themselves to ONNX. The runtime implements it, and knows the file
// format.
#pragma once

#include <functional>
#include <variant>

#include "nn/core/registry.hpp"
#include "nn/core/window.hpp"
#include "nn/graph/op.hpp"

namespace gputrain::nn {

class OnnxWriter {
 public:
  using Name = std::string;  // Identifies a value in the ONNX graph.
  using Attributes = std::map<std::string, std::variant<std::int64_t, float, std::string, Dims>>;

  virtual ~OnnxWriter() = default;

  // Returns an op's input or parameter. An input always has the four axes [N, C, H, W], so a vector is
  // [N, C, 1, 1]. A parameter has its shape in PyTorch.
  virtual Name get(const Tensor& tensor) = 0;
  virtual bool is_parameter(const Tensor& tensor) const = 0;
  // Returns a parameter, or several that lie side by side, in another shape of the same size.
  virtual Name get_parameter_as(const Tensor& parameter, const Dims& dims) = 0;
  // Says which value is an op's output. It must have those four axes.
  virtual void set(const Tensor& tensor, const Name& value) = 0;

  // Adds a node of opset 17, and returns its output.
  Name node(const std::string& type, const std::vector<Name>& inputs, const Attributes& attributes = {}) {
    return emit_node(type, inputs, attributes);
  }
  virtual Name floats(const Dims& dims, const std::vector<float>& values) = 0;
  virtual Name integers(const Dims& values) = 0;

  Name scalar(float value) { return floats({}, {value}); }
  // A length of 0 keeps that axis as it is, and -1 takes whatever is left.
  Name reshape(const Name& x, const Dims& dims) { return node("Reshape", {x, integers(dims)}); }
  Name reshape_like(const Name& x, const Shape& shape) { return reshape(x, {0, shape.c, shape.h, shape.w}); }
  // These are like `get` and `set`, for values with the axes [N, H, W, C].
  Name get_nhwc(const Tensor& tensor) { return transpose(get(tensor), {0, 2, 3, 1}); }
  void set_nhwc(const Tensor& tensor, const Name& value) { set(tensor, transpose(value, {0, 3, 1, 2})); }
  Name transpose(const Name& x, const Dims& axes) { return node("Transpose", {x}, {{"perm", axes}}); }
  Name slice(const Name& x, int axis, std::int64_t first, std::int64_t count) {
    return node("Slice", {x, integers({first}), integers({first + count}), integers({axis})});
  }
  // Returns a parameter with a value for each channel, shaped so that it broadcasts over an input.
  Name get_per_channel(const Tensor& parameter) { return reshape(get(parameter), {1, -1, 1, 1}); }

  // Returns `attributes` with the kernel, strides and padding added.
  static Attributes with_window(const Window& window, Attributes attributes = {}) {
    attributes["kernel_shape"] = Dims{window.kernel.h, window.kernel.w};
    attributes["strides"] = Dims{window.stride.h, window.stride.w};
    attributes["pads"] = Dims{window.padding.h, window.padding.w, window.padding.h, window.padding.w};
    return attributes;
  }

 private:
  virtual Name emit_node(const std::string& type, const std::vector<Name>& inputs,
                         const Attributes& attributes) = 0;
};

using OnnxExporter = std::function<void(const Op&, OnnxWriter&)>;

inline Registry<OnnxExporter>& onnx_table() {
  static Registry<OnnxExporter> table("ONNX exporter");
  return table;
}

}  // namespace gputrain::nn
