// Converts a model's raw outputs to probabilities or values, and formats them for `gputrain predict`.
#pragma once

#include "runtime/base/text_table.hpp"
#include "runtime/data/dataset.hpp"

namespace gputrain {

// Several threads may use one object at once.
class PredictionText {
 public:
  enum Form { csv, json, array };

  // One sample's probabilities or values in CHW order, or those of its likeliest classes and their labels.
  struct Prediction {
    int sample = 0;
    std::vector<float> values;
    std::vector<int> labels;
  };

  // It gives the `top` likeliest classes of each input, or every output value if `top` is empty.
  PredictionText(const Dataset& dataset, std::optional<int> top);

  Prediction convert(int sample, std::span<const float> output) const;

  // A file is the header, each sample's entry, and the trailer.
  std::string header(Form form) const;
  std::string entry(Form form, const Prediction& prediction) const;
  static std::string trailer(Form form) { return form == json ? "\n  ]\n}\n" : ""; }
  // Returns whether a file that starts so holds earlier predictions in that form.
  bool is_own(Form form, std::string_view start) const;

  Row heading() const;
  Row row(const Prediction& prediction) const;

 private:
  bool is_own_csv(std::string_view start) const;

  const Dataset& dataset_;
  const DataDescription& data_;
  std::optional<int> top_;
};

}  // namespace gputrain
