// Runs one op case forwards and backwards on a back end.
#pragma once

#include "nn/graph/differentiate.hpp"
#include "nn/model/trace.hpp"
#include "runtime/formats/array.hpp"
#include "tests/nn/op_cases.hpp"
#include "tests/support/numbers.hpp"

namespace gputrain::nn {

struct OpValues {
  std::vector<float> input, weights, doutput;
};

struct OpResults {
  std::vector<float> output, dinput, gradients;  // the gradients hold the batch statistics too
};

class OpHarness {
 public:
  OpHarness(const OpCase& op_case, DType type, const BackendFactory& make_backend, bool training = true)
      : state_(graph_, type) {
    Program ops;
    const Tensor keys = graph_.add_records<RandomKey>(op_case.input.n, Lifetime::persistent);
    const Tensor x = fed(ops, op_case.input, input_);
    const Forward forward = trace(graph_, state_, op_case.layers, x,
                                  {.training = training, .keys = keys, .must_fit_targets = false});
    if (type != DType::f32) ops.emplace_back(Convert{state_.weights, state_.compute_weights});
    ops.insert(ops.end(), forward.ops.begin(), forward.ops.end());
    output_ = kept(ops, forward.output);
    const Tensor doutput = fed(ops, forward.output.shape, doutput_);
    if (training) {
      const Backward backward =
          differentiate(graph_, forward.ops, forward.output, doutput, state_.gradients, x);
      ops.insert(ops.end(), backward.ops.begin(), backward.ops.end());
      dinput_ = kept(ops, backward.dinput);
    }
    graph_.add_program(ops);
    backend_ = make_backend(graph_);
    backend_->write(keys, random_values(2L * op_case.input.n, 9).data());
  }

  const Parameters& parameters() const { return state_.parameters; }

  // Coarse values are eighths. Every 16-bit type holds them and their small sums of products exactly, so
  // rounding rarely decides a ReLU or a maximum.
  OpValues sample_values(std::uint64_t seed, bool coarse = false) const {
    OpValues values{random_values(input_.size(), seed), random_values(parameters().size, seed + 1),
                    random_values(output_.size(), seed + 2)};
    for (const Parameter& parameter : parameters().tensors) {
      for (float& weight : std::span(values.weights).subspan(parameter.offset, parameter.shape.size())) {
        if (parameter.role == Role::running_variance) weight = std::abs(weight) + 0.5F;
        if (parameter.role == Role::norm_weight) weight += std::copysign(0.5F, weight);
      }
    }
    if (!coarse) return values;
    for (auto* list : {&values.input, &values.weights, &values.doutput}) {
      for (float& value : *list) value = std::round(8 * value) / 8;
    }
    return values;
  }

  OpResults run(const OpValues& values) {
    backend_->write(input_, values.input.data());
    backend_->write(state_.weights, values.weights.data());
    backend_->write(doutput_, values.doutput.data());
    backend_->run(0);
    return {read(output_), dinput_ ? read(dinput_) : std::vector<float>{}, read(state_.gradients)};
  }

 private:
  Tensor fed(Program& ops, const Shape& shape, Tensor& source) {
    source = graph_.add(shape, DType::f32, Lifetime::persistent);
    if (state_.compute_weights.type == DType::f32) return source;
    const Tensor narrow = graph_.add(shape, state_.compute_weights.type);
    ops.emplace_back(Convert{source, narrow});
    return narrow;
  }

  Tensor kept(Program& ops, const Tensor& tensor) {
    const Tensor copy = graph_.add(tensor.shape, tensor.type, Lifetime::persistent);
    ops.emplace_back(TakeChannels{tensor, copy, 0});
    return copy;
  }

  std::vector<float> read(const Tensor& tensor) {
    const ElementType type{tensor.type == DType::bf16 ? ElementType::brain_floating : ElementType::floating,
                           static_cast<int>(size_of(tensor.type))};
    const auto bytes = backend_->read_as<std::uint8_t>(tensor);
    std::vector<float> values(tensor.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<float>(type.decode(&bytes[i * type.bytes]));
    return values;
  }

  Graph graph_;
  ModelState state_;
  Tensor input_, doutput_, output_, dinput_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace gputrain::nn
