// The plugin's CUDA kernels. They are short rather than fast.
#include "snake.hpp"

namespace {

constexpr int threads = 256;

unsigned blocks_for(std::int64_t items) { return static_cast<unsigned>((items + threads - 1) / threads); }
__device__ std::int64_t thread_index() { return std::int64_t{blockIdx.x} * threads + threadIdx.x; }

__global__ void forward(std::int64_t size, int channels, const float* x, const float* a, float* y) {
  const std::int64_t i = thread_index();
  if (i < size) y[i] = snake(x[i], a[i % channels]);
}

// Each block has one channel, and sums in a fixed order, so that the result repeats.
__global__ void backward(std::int64_t size, int channels, const float* x, const float* a, const float* dy,
                         float* dx, float* da) {
  __shared__ float sums[threads];
  const int c = blockIdx.x;
  sums[threadIdx.x] = 0;
  for (std::int64_t i = std::int64_t{threadIdx.x} * channels + c; i < size;
       i += std::int64_t{threads} * channels) {
    dx[i] = dy[i] * snake_by_x(x[i], a[c]);
    sums[threadIdx.x] += dy[i] * snake_by_a(x[i], a[c]);
  }
  for (int half = threads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) da[c] = sums[0];
}

__global__ void huber_rows(gputrain::plugin::LossCall call, std::int64_t count) {
  const std::int64_t row = thread_index();
  if (row < call.shape.n)
    call.losses[row] =
        huber(call.output + row * count, call.targets + row * count, count, call.gradient + row * count);
}

}  // namespace

void snake_forward_cuda(const gputrain::plugin::LayerCall& call) {
  forward<<<blocks_for(call.input.size()), threads, 0, static_cast<cudaStream_t>(call.stream)>>>(
      call.input.size(), call.input.c, call.x, call.parameters[0], call.y);
}

void snake_backward_cuda(const gputrain::plugin::LayerCall& call) {
  backward<<<call.input.c, threads, 0, static_cast<cudaStream_t>(call.stream)>>>(
      call.input.size(), call.input.c, call.x, call.parameters[0], call.dy, call.dx, call.dparameters[0]);
}

void huber_cuda(const gputrain::plugin::LossCall& call) {
  huber_rows<<<blocks_for(call.shape.n), threads, 0, static_cast<cudaStream_t>(call.stream)>>>(
      call, call.shape.size() / call.shape.n);
}
