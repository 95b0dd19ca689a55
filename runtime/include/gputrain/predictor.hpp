// Predictor runs a trained model inside the calling program's process.
#pragma once

#include <gputrain/tensor.hpp>

#include <filesystem>
#include <memory>
#include <string>

namespace gputrain {

// Any thread may call a Predictor, but only one at a time. Its methods throw InputError, DeviceError or
// RunError.
class Predictor {
 public:
  // `model` is a weights file, or a run folder whose best weights are used. `device` is "cpu", or one GPU in
  // the syntax of --gpus.
  Predictor(const std::filesystem::path& model, const std::string& device);
  // A model that was trained with plugins needs their libraries.
  Predictor(const std::filesystem::path& model, const std::string& device,
            const std::vector<std::filesystem::path>& plugins);
  // `precision` is as in train.precision. Without one, a GPU computes as the run's validation did.
  Predictor(const std::filesystem::path& model, const std::string& device,
            const std::vector<std::filesystem::path>& plugins, const std::string& precision);
  Predictor(Predictor&& other) noexcept;
  Predictor& operator=(Predictor&& other) noexcept;
  ~Predictor();

  // The input and output shapes are those of one sample, without the batch axis.
  Shape input_shape() const;
  Shape output_shape() const;
  // Returns the type of the training inputs: uint8 or float32.
  Tensor::Type input_type() const;
  // Returns the class names by label, or nothing if the classes have only numbers.
  const std::vector<std::string>& class_names() const;

  // Computes the outputs for any number of samples, normalising the inputs as training did. The outputs are
  // logits, or for a regression, predictions in the targets' original units.
  void run(const Tensor& inputs, const Tensor& outputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gputrain
