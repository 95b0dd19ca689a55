// A graph: buffers, and programs that are flat lists of ops over them.
#pragma once

#include <variant>
#include <vector>

#include "nn/graph/host_ops.hpp"
#include "nn/graph/layer_ops.hpp"
#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {

using Op = std::variant<Conv, ConvInputGrad, ConvWeightGrad, Linear, LinearInputGrad, LinearWeightGrad,
                        AddBias, BiasGrad, BatchNorm, BatchNormGrad, Activate, ActivateGrad, Add, MaxPool,
                        MaxPoolGrad, WindowGather, WindowScatter, Concat, TakeChannels, Transpose, Dropout,
                        LoadBatch, AdvanceRows, Loss, Tally, Clear, Convert, AllReduce, SumSquares,
                        BeginUpdate, Update, Pause, GiveOutput, TakeGradient>;
using Program = std::vector<Op>;

template <class... Ops>
Access access_of(const std::variant<Ops...>& op) {
  return std::visit([](const auto& alternative) { return alternative.access(); }, op);
}

enum class Lifetime : std::uint8_t {
  temporary,     // in the arena, from its first use to its last within one program
  persistent,    // starts as zeros
  host_visible,  // persistent, and readable without waiting for the device
};

struct Buffer {
  std::size_t bytes = 0;
  Lifetime lifetime = Lifetime::temporary;
};

struct Graph {
  std::vector<Buffer> buffers;
  std::vector<Program> programs;

  Tensor add(const Shape& shape, DType type, Lifetime lifetime = Lifetime::temporary) {
    buffers.push_back({shape.size() * size_of(type), lifetime});
    return {static_cast<int>(buffers.size()) - 1, 0, shape, type};
  }

  Tensor add_like(const Tensor& other) { return add(other.shape, other.type); }

  // Bytes for `count` plain structs.
  template <class Record>
  Tensor add_records(std::size_t count, Lifetime lifetime) {
    return add({static_cast<int>(count), 1, 1, sizeof(Record)}, DType::u8, lifetime);
  }

  int add_program(Program program) {
    programs.push_back(std::move(program));
    return static_cast<int>(programs.size()) - 1;
  }

  bool is_temporary(const Tensor& tensor) const {
    return buffers[tensor.buffer].lifetime == Lifetime::temporary;
  }
};

}  // namespace gputrain::nn
