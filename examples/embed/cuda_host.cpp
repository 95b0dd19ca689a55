// An application that is using CUDA already. It trains on the GPUs that it is given, such as 1,2, and
// predicts from the memory of its own.
#include <cuda_runtime_api.h>
#include <gputrain/gputrain.hpp>

#include <iostream>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr std::int64_t rows = 4;
  constexpr std::int64_t pixels = 784;
  constexpr std::int64_t classes = 10;
  cudaStream_t stream = nullptr;
  void* images = nullptr;
  void* logits = nullptr;
  check(cudaSetDevice(0));
  check(cudaStreamCreate(&stream));
  check(cudaMalloc(&images, rows * pixels));
  check(cudaMalloc(&logits, rows * classes * sizeof(float)));

  // From here on, CUDA_VISIBLE_DEVICES means nothing to this process. The workers are new ones.
  auto config = gputrain::Config::parse("{model: lenet, data: {format: synthetic, shape: [1, 28, 28]}}");
  config.set_text("devices.gpus", argc > 1 ? argv[1] : "auto");
  gputrain::Summary summary;
  for (const char* rate : {"0.001", "0.003"}) {
    summary = gputrain::train(config.set("optimizer.lr", rate));
    std::cout << "lr " << rate << ": loss " << summary.train_loss << '\n';
  }

  check(cudaMemsetAsync(images, 128, rows * pixels, stream));
  gputrain::Predictor predictor(summary.folder, "cuda:0");
  predictor.run({static_cast<std::uint8_t*>(images), {rows, 1, 28, 28}, gputrain::Tensor::device, stream},
                {static_cast<float*>(logits), {rows, classes}, gputrain::Tensor::device, stream});

  float first = 0;
  check(cudaMemcpyAsync(&first, logits, sizeof first, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  std::cout << "first logit: " << first << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
