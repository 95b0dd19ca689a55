// One CPU kernel per op.
#pragma once

#include <chrono>

#include "nn/cpu/threads.hpp"
#include "nn/graph/arena.hpp"
#include "nn/graph/backend.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn::cpu {

struct Context : Addresses {
  const Threads* threads = nullptr;
  Collective* collective = nullptr;
};

inline StepTimes::Nanoseconds now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// products.cpp
void run(const Conv& op, const Context& at);
void run(const ConvInputGrad& op, const Context& at);
void run(const ConvWeightGrad& op, const Context& at);
void run(const Linear& op, const Context& at);
void run(const LinearInputGrad& op, const Context& at);
void run(const LinearWeightGrad& op, const Context& at);

// channels.cpp
void run(const AddBias& op, const Context& at);
void run(const BiasGrad& op, const Context& at);
void run(const BatchNorm& op, const Context& at);
void run(const BatchNormGrad& op, const Context& at);

// elementwise.cpp
void run(const Activate& op, const Context& at);
void run(const ActivateGrad& op, const Context& at);
void run(const Add& op, const Context& at);
void run(const Concat& op, const Context& at);
void run(const TakeChannels& op, const Context& at);
void run(const Transpose& op, const Context& at);
void run(const Dropout& op, const Context& at);
void run(const Clear& op, const Context& at);
void run(const Convert& op, const Context& at);

// host.cpp
inline void run(const Pause& /*op*/, const Context& /*at*/) {}
void run(const GiveOutput& op, const Context& at);
void run(const TakeGradient& op, const Context& at);

// pooling.cpp
void run(const MaxPool& op, const Context& at);
void run(const MaxPoolGrad& op, const Context& at);
void run(const WindowGather& op, const Context& at);
void run(const WindowScatter& op, const Context& at);

// batch.cpp
void run(const LoadBatch& op, const Context& at);
void run(const AdvanceRows& op, const Context& at);

// loss.cpp
void run(const Loss& op, const Context& at);
void run(const Tally& op, const Context& at);

// update.cpp
void run(const AllReduce& op, const Context& at);
void run(const SumSquares& op, const Context& at);
void run(const BeginUpdate& op, const Context& at);
void run(const Update& op, const Context& at);

}  // namespace gputrain::nn::cpu
