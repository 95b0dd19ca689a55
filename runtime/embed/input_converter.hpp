// Checks the host's tensors, and brings them into the types that a step takes.
#pragma once

#include "runtime/embed/host_device.hpp"

namespace gputrain {

// What its functions return lasts as long as it does. They throw InputError before anything is computed.
class InputConverter {
 public:
  InputConverter(const HostDevice& device, const nn::DataLayout& layout) : device_(device), layout_(layout) {}

  const void* inputs(const Tensor& tensor, std::int64_t rows);
  const void* targets(const Tensor& tensor, std::int64_t rows, nn::LossKind loss);
  const void* gradient(const Tensor& tensor, std::int64_t rows);

  // Runs any number of rows through the trainer that `trainer_for` gives for those that are left.
  void infer(const Tensor& from, const Tensor& to,
             const std::function<nn::HostedTrainer&(std::int64_t rows)>& trainer_for);

 private:
  void admit(const Tensor& tensor, const std::string& name, std::int64_t rows, const nn::Shape& sample) const;
  const float* floats(const Tensor& tensor, const std::string& name);
  const int* labels(const Tensor& tensor);

  const HostDevice& device_;
  const nn::DataLayout& layout_;
  std::list<std::vector<float>> converted_;
  std::vector<int> labels_;
};

}  // namespace gputrain
