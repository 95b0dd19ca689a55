#include "nn/graph/differentiate.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

namespace gputrain::nn {
namespace {

std::vector<Tensor> parameters_of(const Conv& op) { return {op.weight}; }
std::vector<Tensor> parameters_of(const Linear& op) { return {op.weight, op.bias}; }
std::vector<Tensor> parameters_of(const AddBias& op) { return {op.bias}; }
std::vector<Tensor> parameters_of(const BatchNorm& op) { return {op.gamma, op.beta}; }
template <class T>
std::vector<Tensor> parameters_of(const T& /*op*/) {
  return {};
}

class Differentiator {
 public:
  Differentiator(Graph& graph, const Tensor& gradients, const std::set<std::int64_t>& frozen)
      : graph_(graph), parameter_gradients_(gradients), frozen_(frozen) {}

  Backward run(const Program& forward, const Tensor& output, const Tensor& doutput, const Tensor& input) {
    mark_wanted(forward, input);
    contribute(output, doutput);
    for (auto op = forward.rbegin(); op != forward.rend(); ++op) {
      std::visit([this](const auto& alternative) { visit(alternative); }, *op);
    }
    const Tensor dinput = input ? gradient_of(input) : Tensor{};
    return {std::move(ops_), dinput};
  }

 private:
  // A gradient is wanted only where a parameter, or the given input, lies upstream.
  void mark_wanted(const Program& forward, const Tensor& input) {
    if (input) wanted_.insert(input.buffer);
    for (const Op& op : forward) {
      const Access access = access_of(op);
      const std::vector<Tensor> parameters =
          std::visit([](const auto& body) { return parameters_of(body); }, op);
      if (std::ranges::any_of(parameters, [this](const Tensor& parameter) { return learns(parameter); }) ||
          std::ranges::any_of(access.reads, [this](const Tensor& read) { return is_wanted(read); })) {
        wanted_.insert(access.writes.back().buffer);
      }
    }
  }

  template <class T>
  void visit(const T& op) {
    if constexpr (requires { rule(op, op.y); }) {
      if (is_wanted(op.y)) rule(op, gradient_of(op.y));
    } else {
      throw std::logic_error("an op without a gradient rule is part of a model");
    }
  }

  // Input gradients come first: they are what the next layer waits for.
  void rule(const Conv& op, const Tensor& dy) {
    flow_to(op.x, [&](const Tensor& dx) { return ConvInputGrad{dy, op.weight, dx, op.window}; });
    if (learns(op.weight)) ops_.emplace_back(ConvWeightGrad{op.x, dy, slot_of(op.weight), op.window});
  }

  void rule(const Linear& op, const Tensor& dy) {
    flow_to(op.x, [&](const Tensor& dx) { return LinearInputGrad{dy, op.weight, dx}; });
    if (learns(op.weight)) ops_.emplace_back(LinearWeightGrad{op.x, dy, slot_of(op.weight)});
    if (learns(op.bias)) ops_.emplace_back(BiasGrad{dy, slot_of(op.bias)});
  }

  void rule(const AddBias& op, const Tensor& dy) {
    ops_.emplace_back(BiasGrad{dy, slot_of(op.bias)});
    contribute(op.x, dy);
  }

  void rule(const BatchNorm& op, const Tensor& dy) {
    const Tensor dx = graph_.add_like(op.x);
    ops_.emplace_back(
        BatchNormGrad{op.x, dy, op.saved, slot_of(op.gamma), slot_of(op.beta), dx, op.training});
    contribute(op.x, dx);
  }

  void rule(const Activate& op, const Tensor& dy) {
    const Tensor& at = slope_needs_input(op.kind) ? op.x : op.y;
    flow_to(op.x, [&](const Tensor& dx) { return ActivateGrad{at, dy, dx, op.kind}; });
  }

  void rule(const Add& op, const Tensor& dy) {
    contribute(op.a, dy);
    contribute(op.b, dy);
  }

  void rule(const MaxPool& op, const Tensor& dy) {
    flow_to(op.x, [&](const Tensor& dx) { return MaxPoolGrad{dy, op.winners, dx, op.window}; });
  }

  void rule(const WindowGather& op, const Tensor& dy) {
    flow_to(op.x, [&](const Tensor& dx) { return WindowScatter{dy, dx, op.window, op.factor}; });
  }

  void rule(const WindowScatter& op, const Tensor& dy) {
    flow_to(op.x, [&](const Tensor& dx) { return WindowGather{dy, dx, op.window, op.factor}; });
  }

  void rule(const Concat& op, const Tensor& dy) {
    flow_to(op.a, [&](const Tensor& da) { return TakeChannels{dy, da, 0}; });
    flow_to(op.b, [&](const Tensor& db) { return TakeChannels{dy, db, op.a.shape.c}; });
  }

  void rule(const Transpose& op, const Tensor& dy) {
    const auto columns = static_cast<int>(op.x.shape.sample_size() / op.rows);
    flow_to(op.x, [&](const Tensor& dx) { return Transpose{dy, dx, columns}; });
  }

  void rule(const Dropout& op, const Tensor& dy) {
    flow_to(op.x, [&](const Tensor& dx) { return Dropout{dy, op.keys, dx, op.rate, op.layer}; });
  }

  template <class MakeOp>
  void flow_to(const Tensor& x, MakeOp make_op) {
    if (!is_wanted(x)) return;
    const Tensor dx = graph_.add_like(x);
    ops_.emplace_back(make_op(dx));
    contribute(x, dx);
  }

  void contribute(const Tensor& x, const Tensor& dx) {
    if (is_wanted(x)) contributions_[x.buffer].push_back(dx);
  }

  // Sums as late as possible, right before the op that needs it, where a back end can fuse the two.
  Tensor gradient_of(const Tensor& x) {
    Tensor total;
    for (const Tensor& contribution : contributions_.at(x.buffer)) {
      const Tensor part = contribution.reshaped(x.shape);
      if (!total) {
        total = part;
        continue;
      }
      const Tensor sum = graph_.add_like(x);
      ops_.emplace_back(Add{total, part, sum});
      total = sum;
    }
    return total;
  }

  bool learns(const Tensor& parameter) const { return parameter && !frozen_.contains(parameter.offset); }
  bool is_wanted(const Tensor& tensor) const { return wanted_.contains(tensor.buffer); }
  Tensor slot_of(const Tensor& parameter) const {
    return parameter_gradients_.slice(parameter.offset, parameter.shape);
  }

  Graph& graph_;
  Tensor parameter_gradients_;
  const std::set<std::int64_t>& frozen_;
  std::set<int> wanted_;
  std::map<int, std::vector<Tensor>> contributions_;  // by buffer
  Program ops_;
};

}  // namespace

Backward differentiate(Graph& graph, const Program& forward, const Tensor& output, const Tensor& doutput,
                       const Tensor& gradients, const Tensor& input, const std::set<std::int64_t>& frozen) {
  return Differentiator(graph, gradients, frozen).run(forward, output, doutput, input);
}

}  // namespace gputrain::nn
