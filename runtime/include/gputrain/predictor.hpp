// A trained model, run inside the host's process.
#pragma once

#include <gputrain/tensor.hpp>

#include <filesystem>
#include <memory>
#include <string>

namespace gputrain {

// Any thread may call it, one at a time. It throws InputError, DeviceError or RunError.
class Predictor {
 public:
  // `model` is a weights file, or a run folder for its best weights. `device` is "cpu", or one GPU as --gpus
  // would name it.
  Predictor(const std::filesystem::path& model, const std::string& device);
  Predictor(Predictor&& other) noexcept;
  Predictor& operator=(Predictor&& other) noexcept;
  ~Predictor();

  // Of one sample.
  Shape input_shape() const;
  Shape output_shape() const;
  // That of the training data: uint8 or float32.
  Tensor::Type input_type() const;
  // Empty where classes are only numbered.
  const std::vector<std::string>& class_names() const;

  // For any number of samples. It normalises as training did, and writes logits, or targets in their own
  // units.
  void run(const Tensor& inputs, const Tensor& outputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gputrain
