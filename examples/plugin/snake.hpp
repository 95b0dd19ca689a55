// The formulas of the plugin, which the CPU and the GPU both compile.
#pragma once

#include <gputrain/plugin.hpp>

#include <cmath>

#ifdef __CUDACC__
#define BOTH __host__ __device__ inline
#else
#define BOTH inline
#endif

// Snake is x + sin(a x)^2 / a, with a learnt frequency a for each channel (Ziyin, Hartwig and Ueda, 2020).
BOTH float snake(float x, float a) { return x + sinf(a * x) * sinf(a * x) / a; }
BOTH float snake_by_x(float x, float a) { return 1 + sinf(2 * a * x); }
BOTH float snake_by_a(float x, float a) { return (x * sinf(2 * a * x) - sinf(a * x) * sinf(a * x) / a) / a; }

// Returns one sample's mean Huber loss, and writes its gradient.
BOTH float huber(const float* output, const float* targets, std::int64_t count, float* gradient) {
  float sum = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const float error = output[i] - targets[i];
    const float slope = fminf(fmaxf(error, -1), 1);
    sum += slope * (error - slope / 2);
    gradient[i] = slope / static_cast<float>(count);
  }
  return sum / static_cast<float>(count);
}

void snake_forward_cuda(const gputrain::plugin::LayerCall& call);
void snake_backward_cuda(const gputrain::plugin::LayerCall& call);
void huber_cuda(const gputrain::plugin::LossCall& call);
