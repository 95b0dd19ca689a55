// Convolutions through cuDNN's graph API.
#pragma once

#include <cudnn.h>

#include "nn/core/window.hpp"
#include "nn/cuda/cudnn_cublas/matmul.hpp"
#include "nn/cuda/cudnn_cublas/tuner.hpp"

namespace gputrain::nn::cuda {

struct Convolution {
  enum Direction {
    forward,         // The operands a and b are x and the weight.
    input_gradient,  // They are dy and the weight.
    weight_gradient  // They are dy and x, and the result is f32.
  };

  Direction direction = forward;
  Shape x, weight, y;
  Window window;
  DType type = DType::f32;
  bool with_stats = false;  // Makes a forward pass also sum y and its square for each channel.

  std::string description() const;
  // Returns the same computation as a matrix product, if it is one.
  std::optional<Matmul> as_matmul() const;
};

class Cudnn {
 public:
  explicit Cudnn(const CudaOptions& options);

  cudnnHandle_t handle() const { return handle_.get(); }
  // This object must outlive the candidates.
  Candidates candidates(const Convolution& convolution) const;

 private:
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  bool tf32_, deterministic_;
};

}  // namespace gputrain::nn::cuda
