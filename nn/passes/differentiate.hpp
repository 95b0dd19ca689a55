// Reverse-mode differentiation: turns the ops of a forward pass into those of the backward pass.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "nn/core/registry.hpp"
#include "nn/graph/parameters.hpp"

namespace gputrain::nn {

// The backward pass under construction.
class Backward {
 public:
  // Differentiates `forward`, given the gradient of its output. The ops write each trainable parameter's
  // gradient to Parameter::gradient. They also compute the gradient of `input`, if that tensor is given.
  // They add to those gradients that lie within one of `begun`, instead of writing them.
  Backward(Graph& graph, const Parameters& parameters, const Program& forward, const Tensor& output,
           const Tensor& doutput, const Tensor& input = {}, const std::vector<Tensor>& begun = {});

  const Program& ops() const { return ops_; }
  const Tensor& dinput() const { return dinput_; }

  // The rest is for vjp functions. An operand is an input or a parameter of the op being differentiated.

  // Returns the gradient of one of the op's outputs. It is zero if the loss does not depend on that output.
  Tensor grad(const Tensor& output);
  // Returns a tensor to which the caller must write the operand's gradient. It is absent if nothing needs
  // that gradient, because the operand is frozen or has no trainable parameter before it.
  Tensor new_grad(const Tensor& operand);
  // Like new_grad, but never absent, for kernels that always write the gradient.
  Tensor new_grad_or_scratch(const Tensor& operand);
  // Returns a trainable parameter's gradient so far, to which the caller must add. It is absent for a frozen
  // one.
  Tensor running_grad(const Tensor& parameter);
  // For an op that works in place: returns the gradient of its result, which the caller must turn into that
  // of its operand. No other tensor may share that gradient.
  Tensor grad_in_place(const Tensor& operand);
  // Uses a tensor that exists already as the operand's gradient.
  void pass_grad(const Tensor& operand, const Tensor& gradient);

  // Adds a temporary f32 tensor, for a kernel's intermediate results.
  Tensor new_scratch(const Shape& shape) { return graph_.add(shape, DType::f32); }

  void emit(const Op& op) { ops_.push_back(op); }

 private:
  bool is_trainable(const Tensor& tensor) const { return parameter_grads_.contains(location_of(tensor)); }
  bool requires_grad(const Tensor& tensor) const;
  Tensor add_grad_of(const Tensor& tensor);
  void differentiate(const Op& op);

  Graph& graph_;
  std::map<Location, Tensor> parameter_grads_;  // For each copy of each trainable parameter.
  std::set<Location> written_grads_;            // The parameters' gradients that an op has written.
  std::set<int> requiring_grad_;                // The buffers of activations.
  std::set<int> derived_weights_;  // Buffers computed from parameters alone, whose gradients are f32 too.
  std::map<int, std::vector<Tensor>> contributions_;  // The addends of an activation's gradient, by buffer.
  std::set<Location> served_;                         // The operands that the current vjp has dealt with.
  Program accumulations_;  // The sums into parameters' gradients that are still to be emitted.
  Program ops_;
  Tensor dinput_;
};

// An op's vjp (vector-Jacobian product) emits the ops that compute its operands' gradients from those of its
// outputs.
using Vjp = std::function<void(const Op&, Backward&)>;
inline Registry<Vjp>& vjp_table() {
  static Registry<Vjp> table("vjp");
  return table;
}

}  // namespace gputrain::nn
