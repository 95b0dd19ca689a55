// Matrix products through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include "nn/cuda/cudnn_cublas/tuner.hpp"

namespace gputrain::nn::cuda {

// result[rows, columns] = relu(a[rows, inner] * b[inner, columns] + bias + addend), all row-major. If a has
// 8 bits, b is e4m3, and each is multiplied by its scale.
struct Matmul {
  std::int64_t rows = 0, inner = 0, columns = 0;
  bool a_transposed = false, b_transposed = false;  // Whether the operand is stored transposed.
  bool bias = false, relu = false;
  DType operand_type = DType::f32, result_type = DType::f32;
  bool adds = false;  // Whether there is an addend.
  bool gelu = false;  // Whether the result's gelu_tanh is stored too.

  std::string description() const;
};

class Cublas {
 public:
  explicit Cublas(const CudaOptions& options);

  // This object must outlive the candidates.
  Candidates candidates(const Matmul& matmul, std::size_t max_workspace) const;

 private:
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  bool tf32_;
};

}  // namespace gputrain::nn::cuda
