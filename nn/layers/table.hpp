// The table of layers, and of what each op registers. docs/extending.md explains how to add a layer, and
// pointwise/leaky_relu.cpp and its .cu file are short examples.
#pragma once

#include "nn/cpu/kernel.hpp"
#include "nn/graph/layer_ops.hpp"
#include "nn/graph/onnx_writer.hpp"
#include "nn/layers/options.hpp"
#include "nn/passes/differentiate.hpp"
#include "nn/passes/join_pointwise.hpp"
#include "nn/passes/pad_channels.hpp"

namespace gputrain::nn {

using LayerReader = std::function<Layer(LayerOptions&)>;

inline Registry<LayerReader>& layer_table() {
  static Registry<LayerReader> table("layer");
  return table;
}

// `name` is what a config calls the layer.
inline void register_layer(const std::string& name, LayerReader reader) {
  layer_table().add(name, std::move(reader));
}

// Registers a layer that has no options, under its kind.
inline void register_layer(const Layer& layer) {
  register_layer(layer.kind, [layer](LayerOptions& options) {
    options.allow_none();
    return layer;
  });
}

template <class Body>
struct OpFunctions {
  void (*cpu)(const Body&, const cpu::Context&) = nullptr;  // Null if nn/cpu has the kernel.
  void (*vjp)(const Body&, Backward&) = nullptr;
  void (*onnx)(const Body&, OnnxWriter&) = nullptr;
  // These two are optional, and only make the GPU faster.
  void (*pad)(const Body&, Padding&) = nullptr;
  Pointwise (*as_pointwise)(const Body&) = nullptr;
};

// Registers a typed op.
template <class Body>
void register_op(const OpFunctions<Body>& functions, const std::string& name = Body::name) {
  if (functions.cpu != nullptr) cpu::register_kernel(functions.cpu, name);
  if (const auto vjp = functions.vjp)
    vjp_table().add(name, [vjp](const Op& op, Backward& backward) { vjp(op.get<Body>(), backward); });
  if (const auto onnx = functions.onnx)
    onnx_table().add(name, [onnx](const Op& op, OnnxWriter& writer) { onnx(op.get<Body>(), writer); });
  if (const auto pad = functions.pad)
    padding_table().add(name, [pad](const Op& op, Padding& padding) { pad(op.get<Body>(), padding); });
  if (const auto convert = functions.as_pointwise)
    pointwise_table().add(name, [convert](const Op& op) { return convert(op.get<Body>()); });
}

// Registers a CustomOp.
inline void register_op(const std::string& name, const OpFunctions<CustomOp>& functions) {
  register_op<CustomOp>(functions, name);
}

}  // namespace gputrain::nn
