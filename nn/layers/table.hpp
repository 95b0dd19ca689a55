// The table of layers. To add a layer, copy dropout.cpp and dropout.cu, which are the shortest example:
//
//  1. A reader takes the layer's options and returns a Layer. Its `forward` checks the input's shape,
//  declares
//     parameters, and emits ops through the Builder.
//  2. Each op has a CPU kernel. An op of the forward pass also has a vjp, which emits the ops that compute
//  its
//     gradients, and an ONNX exporter unless it runs only in training.
//  3. A Registration calls register_layer once, and register_op for each op.
//  4. The .cu file registers a CUDA kernel for each op, in the table of nn/cuda/kernel.hpp.
//
// docs/architecture.md lists the remaining steps.
#pragma once

#include "nn/cpu/kernel.hpp"
#include "nn/graph/onnx_writer.hpp"
#include "nn/layers/options.hpp"
#include "nn/passes/differentiate.hpp"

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
  void (*cpu)(const Body&, const cpu::Context&) = nullptr;
  void (*vjp)(const Body&, Backward&) = nullptr;
  void (*onnx)(const Body&, OnnxWriter&) = nullptr;
};

// Registers a typed op.
template <class Body>
void register_op(const OpFunctions<Body>& functions, const std::string& name = Body::name) {
  cpu::register_kernel(functions.cpu, name);
  if (const auto vjp = functions.vjp)
    vjp_table().add(name, [vjp](const Op& op, Backward& backward) { vjp(op.get<Body>(), backward); });
  if (const auto onnx = functions.onnx)
    onnx_table().add(name, [onnx](const Op& op, OnnxWriter& writer) { onnx(op.get<Body>(), writer); });
}

// Registers a CustomOp.
inline void register_op(const std::string& name, const OpFunctions<CustomOp>& functions) {
  register_op<CustomOp>(functions, name);
}

}  // namespace gputrain::nn
