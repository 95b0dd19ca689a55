// Convolutions through cuDNN's graph API.
#pragma once

#include <cudnn.h>

#include "nn/cuda/matmul.hpp"
#include "nn/cuda/tuner.hpp"

namespace gputrain::nn::cuda {

struct Convolution {
  // The operands a and b are: x and the weight; dy and the weight; dy and x. A weight gradient is f32.
  enum Direction { forward, input_gradient, weight_gradient };

  Direction direction = forward;
  Shape x, weight, y;
  Window window;
  DType type = DType::f32;
  bool with_moments = false;  // forward only: also the sums of y and of its square, by channel

  std::string description() const;
  // The same computation, if it is a plain matrix product.
  std::optional<Matmul> as_matmul() const;
};

class Cudnn {
 public:
  explicit Cudnn(const CudaOptions& options);

  // They use this object.
  Candidates candidates(const Convolution& convolution) const;

 private:
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  bool tf32_, deterministic_;
};

}  // namespace gputrain::nn::cuda
