// The arithmetic that Eigen does for the CPU kernels. Only linalg.cpp includes Eigen's matrices, which are
// slow to compile and need the processor's vector instructions for a whole file.
#pragma once

#include <cstdint>

#include "nn/cpu/threads.hpp"

namespace gputrain::nn::cpu {

// A view of a row-major matrix.
struct Matrix {
  float* data;
  std::int64_t rows, columns;     // As stored.
  std::int64_t stride = columns;  // Values from one row to the next.
  bool is_transposed = false;

  float* row(std::int64_t index) const { return data + index * stride; }
  Matrix transposed() const { return {data, rows, columns, stride, !is_transposed}; }
};

enum class Store { assign, add };

// Computes a * b in the calling thread. At most one of the two may be transposed, and the result may not.
void matmul(const Matrix& a, const Matrix& b, const Matrix& result, Store store = Store::assign);
void parallel_matmul(const Threads& threads, const Matrix& a, const Matrix& b, const Matrix& result);

// Replaces each value by exp(value - offset), and returns their sum.
float exponentiate(float* values, float offset, int count);

// Sets result[i] to 1 / sqrt(values[i] + eps).
void inverse_sqrt(const float* values, float eps, float* result, int count);

}  // namespace gputrain::nn::cpu
