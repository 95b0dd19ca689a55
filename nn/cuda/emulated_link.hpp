// Takes the place of a collective's kernel on one GPU, at about the same cost.
#pragma once

#include "nn/graph/collective.hpp"

namespace gputrain::nn::cuda {

// Holds as many multiprocessors as NCCL would, for as long as the exchange would take. It reads and writes
// the values twice, and leaves them as they were.
void launch_emulated_exchange(const Link& link, const ExchangeSpec& spec, void* values, void* stream);

}  // namespace gputrain::nn::cuda
