// Writes the result of `gputrain predict` in the form that the name after --output asks for.
#pragma once

#include "runtime/commands/inference/predictions.hpp"

namespace gputrain {

class PredictionFiles {
 public:
  // Throws InputError if the model's outputs cannot take that form. That is known before anything is
  // computed.
  PredictionFiles(fs::path output, const Inference& inference);

  // Returns whether the files hold every output value, rather than the likeliest classes.
  bool hold_all_values() const { return form_ == array || form_ == masks; }
  bool hold_masks() const { return form_ == masks; }
  void write(const Predictions& predictions) const;
  // Runs the inference, and writes each mask as soon as it is known. That of a picture has the picture's own
  // size.
  void write_masks(const Inference& inference) const;

 private:
  void name_masks(const Inference& inference, bool is_folder);

  enum Form { csv, json, array, masks };

  fs::path output_;
  Form form_ = csv;
  std::vector<fs::path> mask_files_;  // One for each input.
};

}  // namespace gputrain
