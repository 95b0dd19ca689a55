// Runs one op case forwards and backwards on a back end.
#pragma once

#include "nn/core/half.hpp"
#include "nn/graph/builder.hpp"
#include "nn/passes/differentiate.hpp"
#include "nn/passes/join_pointwise.hpp"
#include "nn/passes/pad_channels.hpp"
#include "nn/passes/recompute.hpp"
#include "runtime/formats/array.hpp"
#include "tests/nn/op_cases.hpp"
#include "tests/support/numbers.hpp"

namespace gputrain::nn {

using ValuesByName = std::map<std::string, std::vector<float>>;

struct OpValues {
  std::vector<float> input, doutput;
  ValuesByName weights;
};

struct OpResults {
  std::vector<float> output, dinput;
  ValuesByName gradients;  // For a running statistic, this holds the batch's statistic.
};

// The program of a case, before any back end has seen it.
struct OpGraph {
  // The batch is the case's own, repeated `copies` times.
  OpGraph(const OpCase& op_case, DType type, bool training = true, int copies = 1)
      : store(graph, type, op_case.frozen) {
    const Shape batch = op_case.input.with_rows(op_case.input.n * copies);
    keys = graph.add_records<RandomKey>(batch.n, Lifetime::persistent);
    const bool has_tokens = op_case.vocabulary > 0;
    input = graph.add(batch, has_tokens ? DType::i32 : type, Lifetime::persistent);
    forward = trace(
        graph, store, op_case.model, input,
        {.training = training,
         .keys = keys,
         .output = has_tokens ? Shape{1, 1, batch.w, op_case.vocabulary} : Shape{},
         .must_fit_targets = false,
         .end_token = op_case.end_token,
         .fp8 = op_case.fp8,
         .documents = op_case.documents > 0 ? op_case.documents : std::min(batch.n * batch.w / 2, 4096)});
    if (op_case.joins) join_pointwise(forward);
    if (op_case.pads_from) pad_channels(graph, store.parameters, forward, *op_case.pads_from, false);
    ops = forward.ops;
    output = keep(forward.output);
    doutput = graph.add(output.shape, type, Lifetime::persistent);
    if (training) {
      const Backward backward(graph, store.parameters, forward.ops, forward.output, doutput,
                              has_tokens ? Tensor{} : input);
      if (op_case.recomputes) ops.emplace_back(Recompute{});
      append(ops, backward.ops());
      if (!has_tokens) dinput = keep(backward.dinput());
    }
    graph.add_program(ops);
  }

  // Copies a temporary to a buffer that can be read after the program has ended.
  Tensor keep(const Tensor& tensor) {
    const Tensor copy = graph.add(tensor.shape, tensor.type, Lifetime::persistent);
    ops.emplace_back(SliceChannels{tensor, copy, 0, tensor.shape.c});
    return copy;
  }

  Graph graph;
  ParameterStore store;
  Forward forward;
  Program ops;
  Tensor keys, input, doutput, output, dinput;
};

class OpHarness {
 public:
  OpHarness(const OpCase& op_case, DType type, const BackendFactory& make_backend, bool training = true,
            int copies = 1)
      : built_(op_case, type, training, copies),
        copies_(copies),
        vocabulary_(op_case.vocabulary),
        backend_(make_backend(built_.graph)) {
    backend_->write(built_.keys, keys().data());
  }

  const Parameters& parameters() const { return built_.store.parameters; }
  const Shape& output_shape() const { return built_.output.shape; }

  // Returns the bits of each row's RandomKey.
  std::vector<std::uint64_t> keys() const {
    std::vector<std::uint64_t> bits(built_.keys.shape.n);
    for (std::size_t row = 0; row < bits.size(); ++row) bits[row] = RandomKey{row}.at(0).bits;
    return bits;
  }

  // Coarse values are eighths. Every 16-bit type holds them and their small sums of products exactly, so
  // rounding rarely decides a ReLU or a maximum.
  OpValues sample_values(std::uint64_t seed, bool coarse = false) const {
    const auto rounded = [coarse](float value) { return coarse ? std::round(8 * value) / 8 : value; };
    OpValues values{random_values(built_.input.size() / copies_, seed),
                    random_values(built_.output.size() / copies_, seed + 2)};
    for (float& value : values.input)
      value =
          vocabulary_ > 0 ? std::floor((value + 1) / 2 * static_cast<float>(vocabulary_)) : rounded(value);
    for (float& value : values.doutput) value = rounded(value);
    for (const Parameter& parameter : parameters()) {
      std::vector<float> weights =
          random_values(parameter.shape.size(), seed + 1 + 10 * values.weights.size());
      for (float& weight : weights) {
        if (parameter.role == Role::running_variance) weight = std::abs(weight) + 0.5F;
        if (parameter.role == Role::norm_weight) weight += std::copysign(0.5F, weight);
        weight = rounded(weight);
      }
      values.weights[parameter.name] = weights;
    }
    return values;
  }

  OpResults run(const OpValues& values) {
    write(built_.input, values.input, copies_);
    write(built_.doutput, values.doutput, copies_);
    for (const Parameter& parameter : parameters()) {
      write(parameter.value, values.weights.at(parameter.name));
      write(parameter.half, values.weights.at(parameter.name));
    }
    backend_->run(0);
    return results(0);
  }

  // Returns the latest results, with the output and the input's gradient of one copy of the batch.
  OpResults results(int copy) {
    OpResults results{read(copy_of(built_.output, copy, copies_)),
                      read(copy_of(built_.dinput, copy, copies_))};
    for (const Parameter& parameter : parameters())
      results.gradients[parameter.name] = read(parameter.gradient);
    return results;
  }

 private:
  static Tensor copy_of(const Tensor& tensor, int copy, int copies) {
    return tensor.slice(tensor.size() / copies * copy, tensor.shape.with_rows(tensor.shape.n / copies));
  }

  void write(const Tensor& tensor, const std::vector<float>& values, int copies = 1) {
    if (!tensor) return;
    if (tensor.type == DType::i32)
      return backend_->write(tensor, std::vector<int>(values.begin(), values.end()).data());
    std::vector<std::uint16_t> halves;
    if (tensor.type != DType::f32) to_half(values, tensor.type, halves);
    const void* bytes = halves.empty() ? static_cast<const void*>(values.data()) : halves.data();
    for (int copy = 0; copy < copies; ++copy) backend_->write(copy_of(tensor, copy, copies), bytes);
  }

  std::vector<float> read(const Tensor& tensor) {
    if (!tensor) return {};
    const ElementType type{tensor.type == DType::bf16 ? ElementType::brain_floating : ElementType::floating,
                           static_cast<int>(size_of(tensor.type))};
    const auto bytes = backend_->read_as<std::uint8_t>(tensor);
    std::vector<float> values(tensor.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<float>(type.decode(&bytes[i * type.bytes]));
    return values;
  }

  OpGraph built_;
  int copies_, vocabulary_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace gputrain::nn
