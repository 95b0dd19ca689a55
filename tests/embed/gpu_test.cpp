// The library in a host that uses CUDA itself.
#include <cuda_runtime_api.h>

#include "tests/embed/host_fixture.hpp"

namespace gputrain {
namespace {

class GpuHost : public HostTest {
 protected:
  void SetUp() override {
    if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
      ASSERT_EQ(std::getenv("GPUTRAIN_REQUIRE_GPU"), nullptr) << "there is no GPU";
      GTEST_SKIP() << "needs a GPU";
    }
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    config.set("devices", "{gpus: [cuda:0]}").set("train.precision", "fp32");
  }

  void TearDown() override {
    for (void* memory : allocated_) EXPECT_EQ(cudaFree(memory), cudaSuccess);
    if (stream != nullptr) cudaStreamDestroy(stream);
  }

  template <class T>
  Tensor upload(const T* values, const Shape& shape) {
    const std::size_t bytes = Tensor(values, shape).size() * sizeof(T);
    void*& memory = allocated_.emplace_back();
    EXPECT_EQ(cudaMalloc(&memory, bytes), cudaSuccess);
    EXPECT_EQ(cudaMemcpyAsync(memory, values, bytes, cudaMemcpyDefault, stream), cudaSuccess);
    return {static_cast<T*>(memory), shape, Tensor::device, stream};
  }
  Tensor upload(const Tensor& tensor) { return upload(tensor.floats().data(), tensor.shape); }

  static std::vector<float> download(const Tensor& tensor) {
    std::vector<float> values(tensor.size());
    EXPECT_EQ(cudaMemcpy(values.data(), tensor.data, values.size() * sizeof(float), cudaMemcpyDefault),
              cudaSuccess);
    return values;
  }

  cudaStream_t stream = nullptr;

 private:
  std::vector<void*> allocated_;
};

TEST_F(GpuHost, TrainsTwicePredictsAndGoesOnWithItsOwnWork) {
  const Tensor own = upload(arrays().train.inputs);
  for (int run = 0; run < 2; ++run)
    EXPECT_EQ(train(config, {.overwrite = true, .data = arrays()}).backend, "cuda");
  const Tensor outputs = upload(arrays().train.targets);
  Predictor(path("run"), "cuda:0").run(own, outputs);
  EXPECT_LT(distance(download(outputs), outputs_of(Predictor(path("run"), "cpu"))), 1e-4);

  EXPECT_EQ(download(own), x);
  EXPECT_EQ(cudaMemsetAsync(const_cast<void*>(own.data), 0, x.size() * sizeof(float), stream), cudaSuccess);
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  EXPECT_EQ(download(own), std::vector<float>(x.size()));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(GpuHost, ARankLearnsFromDeviceMemoryWhatTrainAndTheCpuLearn) {
  Rank on_gpu(config, "cuda:0");
  Rank on_cpu(config, "cpu");
  for (int i = 0; i < 12; ++i) on_gpu.step(upload(inputs(i)), upload(targets(i)));
  step(on_cpu, 12);
  EXPECT_LT(distance(outputs_of(on_gpu), outputs_of(on_cpu)), 1e-4);
  on_gpu.save(path("own.safetensors"));
  train(config, {.data = arrays()});
  EXPECT_TRUE(contents_of(path("own.safetensors")) == contents_of(path("run/model.safetensors")));
}

TEST_F(GpuHost, TakesBytesAndLabelsFromDeviceMemory) {
  std::vector<std::uint8_t> bytes(rows * inputs_each);
  std::vector<std::int64_t> labels(rows * 20);
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = i * 37 % 251;
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = bytes[i] % 3;
  config.set("data.type", "uint8")
      .set("data.target_shape", "[4, 5]")
      .set("data.classes", "3")
      .set("train.loss", "cross_entropy");
  EXPECT_NEAR(
      Rank(config, "cuda:0").step(upload(bytes.data(), {rows, 3, 4, 5}), upload(labels.data(), {rows, 4, 5})),
      Rank(config, "cpu").step({bytes.data(), {rows, 3, 4, 5}}, {labels.data(), {rows, 4, 5}}), 1e-5);
}

TEST_F(GpuHost, ItsOwnSquaredErrorMatchesMseInEveryPrecision) {
  for (const auto& [precision, tolerance] : {std::pair("fp32", 1e-5), {"bf16", 0.03}, {"fp16", 0.01}}) {
    Rank ours(config.set("train.precision", precision), "cuda:0");
    Rank hosts(config, "cuda:0");
    step(ours, 12);
    step_with_own_squared_error(hosts, 12);
    EXPECT_LT(distance(outputs_of(hosts), outputs_of(ours)), tolerance) << precision;
  }
}

TEST_F(GpuHost, TheOutputLiesWhereTheInputsDo) {
  Rank rank(config, "cuda:0");
  const Tensor on_device = rank.forward(upload(inputs(0)));
  ASSERT_EQ(on_device.memory, Tensor::device);
  const std::vector<float> copy = download(on_device);
  EXPECT_TRUE(std::ranges::equal(copy, rank.forward(inputs(0)).floats()));
  EXPECT_THROW(rank.forward({x.data(), {rows, 3, 4, 5}, Tensor::device}), InputError);
  Tensor unmarked = upload(inputs(0));
  unmarked.memory = Tensor::host;
  EXPECT_THROW(rank.forward(unmarked), InputError);
}

}  // namespace
}  // namespace gputrain
