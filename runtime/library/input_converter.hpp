// Validates the tensors that a host program passes in, and converts them to the types that a step takes.
#pragma once

#include "runtime/formats/array.hpp"
#include "runtime/library/host_device.hpp"

namespace gputrain {

// The pointers that this class returns may point into its own buffers, so it must outlive them. An invalid
// tensor throws InputError before anything is computed.
class InputConverter {
 public:
  InputConverter(const HostDevice& device, const nn::DataLayout& layout) : device_(device), layout_(layout) {}

  const void* inputs(const Tensor& tensor, std::int64_t rows);
  const void* targets(const Tensor& tensor, std::int64_t rows, nn::TargetKind kind,
                      const IgnoredTargets& ignored);
  const void* gradient(const Tensor& tensor, std::int64_t rows);
  // Returns a gradient times `factor`, followed by zeros up to that many rows.
  const void* padded(const Tensor& tensor, std::int64_t rows, double factor);

  // Runs inference on any number of rows, in batches. `trainer_for` returns the trainer to use, given the
  // number of rows that remain.
  void infer(const Tensor& from, const Tensor& to,
             const std::function<nn::HostedTrainer&(std::int64_t rows)>& trainer_for);

 private:
  void check_tensor(const Tensor& tensor, const std::string& name, std::int64_t rows,
                    const Shape& sample) const;
  const float* to_floats(const Tensor& tensor, const std::string& name);
  Array on_host(const Tensor& tensor, const std::string& name);
  const int* to_tokens(const Tensor& tensor, const std::string& name, const IgnoredTargets& ignored,
                       std::vector<int>& to);
  const int* to_labels(const Tensor& tensor, const IgnoredTargets& ignored);

  const HostDevice& device_;
  const nn::DataLayout& layout_;
  std::list<std::vector<float>> converted_;
  std::vector<int> tokens_, labels_;
};

}  // namespace gputrain
