// The benchmarks that a worker runs for `gputrain bench` and for `shares: auto`.
#pragma once

#include "nn/step/trainer.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {

// Measures the time of a training step. The trainer must have been built without other ranks.
WorkerResult time_step(nn::Trainer& trainer);

// Times a step with all ranks, once the GPUs have reached their steady power. Every rank must call this at
// the same point.
WorkerResult time_steps_together(nn::Trainer& trainer, const Group& group);

// Measures matrix products, memory bandwidth, host-to-device transfers and all-reduce. Every rank must call
// this at the same point.
WorkerResult time_hardware(const WorkerJob& job, Device& device);

}  // namespace gputrain
