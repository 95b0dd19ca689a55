// Collects the results of `gputrain predict`, and prints them or writes them to files.
#pragma once

#include "runtime/commands/inference/inference.hpp"

namespace gputrain {

class Predictions {
 public:
  // Runs the inference. It keeps the `top` most probable classes of each input, or every output value if
  // `top` is empty.
  Predictions(const Inference& inference, std::optional<int> top);

  // Returns whether the model predicts one class per input, as opposed to values or a class per pixel.
  static bool has_one_class(const Inference& inference);

  // These recognise earlier predictions by the start of their file.
  static bool is_own_csv(std::string_view start, const Inference& inference);
  static bool is_own_json(std::string_view start) { return start.starts_with("{\n  \"predictions\": ["); }

  std::string to_csv() const;
  std::string to_npy() const;  // Probabilities or values, in NCHW order.
  friend std::string to_json(const Predictions& predictions);
  friend std::string describe(const Predictions& predictions);

 private:
  struct Score {
    int label = 0;
    float value = 0;
  };

  void add(int sample, std::span<const float> output);
  std::vector<std::vector<std::string>> rows() const;

  const Dataset& dataset_;
  std::optional<int> top_;
  std::size_t width_;          // Scores kept per sample.
  std::vector<Score> scores_;  // The scores of all samples, in sample order.
};

// Writes predictions in the form that the name after --output asks for.
class PredictionFiles {
 public:
  // Throws InputError, before anything is computed, if the model's outputs cannot take that form.
  PredictionFiles(fs::path output, const Inference& inference);

  // Returns whether the files hold every output value, rather than the likeliest classes.
  bool hold_all_values() const { return form_ == array || form_ == masks; }
  bool hold_masks() const { return form_ == masks; }
  void write(const Predictions& predictions) const;
  // Runs the inference, and writes each mask as soon as it is known. A picture's mask has its full size.
  void write_masks(const Inference& inference) const;

 private:
  void name_masks(const Inference& inference, bool is_folder);

  enum Form { csv, json, array, masks };

  fs::path output_;
  Form form_ = csv;
  std::vector<fs::path> mask_files_;  // One for each input.
};

}  // namespace gputrain
