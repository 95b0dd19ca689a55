#include "nn/passes/differentiate.hpp"

#include <algorithm>
#include <utility>

#include "nn/graph/layer_ops.hpp"
#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {

Backward::Backward(Graph& graph, const Parameters& parameters, const Program& forward, const Tensor& output,
                   const Tensor& doutput, const Tensor& input, const std::vector<Tensor>& begun)
    : graph_(graph) {
  std::set<int> parameter_buffers;
  for (const Parameter& parameter : parameters) {
    parameter_buffers.insert({parameter.value.buffer, parameter.half.buffer});
    if (!parameter.is_trainable()) continue;
    parameter_grads_[location_of(parameter.value)] = parameter.gradient;
    if (parameter.half) parameter_grads_[location_of(parameter.half)] = parameter.gradient;
    if (std::ranges::any_of(begun, [&](const Tensor& range) { return range.contains(parameter.gradient); }))
      written_grads_.insert(location_of(parameter.gradient));
  }
  if (input) requiring_grad_.insert(input.buffer);
  for (const Op& op : forward) {
    const std::vector<Tensor>& reads = op.access().reads;
    const bool needs_grad =
        std::ranges::any_of(reads, [this](const Tensor& read) { return requires_grad(read); });
    const bool reads_only_parameters = std::ranges::all_of(reads, [&](const Tensor& read) {
      return !read || parameter_buffers.contains(read.buffer) || derived_weights_.contains(read.buffer);
    });
    for (const Tensor& written : op.access().writes) {
      if (written && needs_grad) requiring_grad_.insert(written.buffer);
      if (written && reads_only_parameters) derived_weights_.insert(written.buffer);
    }
  }

  pass_grad(output, doutput);
  for (auto op = forward.rbegin(); op != forward.rend(); ++op) differentiate(*op);
  append(ops_, accumulations_);
  if (input) dinput_ = grad(input);
}

bool Backward::requires_grad(const Tensor& tensor) const {
  return is_trainable(tensor) || requiring_grad_.contains(tensor.buffer);
}

Tensor Backward::add_grad_of(const Tensor& tensor) {
  return graph_.add(tensor.shape, derived_weights_.contains(tensor.buffer) ? DType::f32 : tensor.type);
}

void Backward::differentiate(const Op& op) {
  const auto has_grad = [this](const Tensor& output) { return contributions_.contains(output.buffer); };
  if (std::ranges::none_of(op.access().writes, has_grad)) return;
  served_.clear();
  // Pending sums into parameters' gradients must not separate an activation's sum from an op it can fuse
  // with.
  Program accumulations = std::exchange(accumulations_, {});
  const auto needs_sum = [this](const Tensor& output) {
    return contributions_.contains(output.buffer) && contributions_[output.buffer].size() > 1;
  };
  if (std::ranges::none_of(op.access().writes, needs_sum)) append(ops_, std::exchange(accumulations, {}));
  vjp_table().at(op.name())(op, *this);
  append(ops_, accumulations);
  for (const Tensor& operand : op.access().reads) {
    if (requiring_grad_.contains(operand.buffer) && operand.bytes() != graph_.buffers[operand.buffer].bytes)
      throw std::logic_error(op.name() + " reads a slice of an activation, which cannot be differentiated");
    if (requires_grad(operand) && !served_.contains(location_of(operand)))
      throw std::logic_error("the vjp of " + op.name() + " leaves out the gradient of an operand");
  }
}

// The addends are summed only now, right before the op that needs the sum, where fusion can join the two.
Tensor Backward::grad(const Tensor& output) {
  std::vector<Tensor>& addends = contributions_[output.buffer];
  if (addends.empty()) emit(Clear{addends.emplace_back(add_grad_of(output))});
  Tensor total = addends.front().reshaped(output.shape);
  for (std::size_t i = 1; i < addends.size(); ++i) {
    const Tensor sum = add_grad_of(output);
    emit(Add{total, addends[i].reshaped(output.shape), sum});
    total = sum;
  }
  addends = {total};
  return total;
}

Tensor Backward::new_grad(const Tensor& operand) {
  if (!requires_grad(operand)) return {};
  served_.insert(location_of(operand));
  if (!is_trainable(operand)) return contributions_[operand.buffer].emplace_back(add_grad_of(operand));

  const Tensor total = parameter_grads_.at(location_of(operand)).reshaped(operand.shape);
  if (written_grads_.insert(location_of(total)).second) return total;
  // Another use of the parameter has written its gradient, so this one is added to that.
  const Tensor addend = graph_.add_like(total);
  accumulations_.emplace_back(Add{total, addend, total});
  return addend;
}

Tensor Backward::new_grad_or_scratch(const Tensor& operand) {
  if (requires_grad(operand)) return new_grad(operand);
  // A kernel writes a parameter's gradient in f32, whatever type a frozen parameter is held in.
  return graph_.add(operand.shape, graph_.is_temporary(operand) ? operand.type : DType::f32);
}

Tensor Backward::running_grad(const Tensor& parameter) {
  if (!is_trainable(parameter)) return {};
  served_.insert(location_of(parameter));
  const Tensor total = parameter_grads_.at(location_of(parameter));
  if (written_grads_.insert(location_of(total)).second) emit(Clear{total});
  return total;
}

Tensor Backward::grad_in_place(const Tensor& operand) {
  served_.insert(location_of(operand));
  return grad(operand);
}

void Backward::pass_grad(const Tensor& operand, const Tensor& gradient) {
  if (is_trainable(operand)) return emit(Convert{gradient, new_grad(operand)});
  served_.insert(location_of(operand));
  if (requires_grad(operand)) contributions_[operand.buffer].push_back(gradient);
}

}  // namespace gputrain::nn
