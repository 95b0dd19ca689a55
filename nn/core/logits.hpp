// Passes over a row of logits on the host, which may have to keep up with a GPU. Unlike the CPU's kernels,
// they run on any processor.
#pragma once

#include <span>

namespace gputrain::nn {

bool are_finite(std::span<const float> values);

// Returns the first such index. It passes over NaN, and returns 0 if there is nothing else.
int index_of_largest(std::span<const float> values);

// Returns the sum of exp(value - largest). No value may exceed `largest`.
double sum_of_exp(std::span<const float> values, float largest);

// Replaces each value by exp((value - largest) * factor), and returns their sum.
double replace_by_exp(std::span<float> values, float largest, float factor = 1);

void replace_by_softmax(std::span<float> values);
void replace_by_sigmoid(std::span<float> values);

}  // namespace gputrain::nn
