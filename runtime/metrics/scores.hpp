// Sums up a validation set's outputs and targets, over all ranks, into what the figures are computed from.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "nn/core/logits.hpp"
#include "runtime/data/dataset.hpp"

namespace gputrain {

// The counts for one class. If the targets are maps, they count pixels instead of samples.
struct ClassScore {
  std::int64_t samples = 0;    // Samples whose label is this class.
  std::int64_t correct = 0;    // Those among them that were predicted as this class.
  std::int64_t predicted = 0;  // All samples that were predicted as this class.

  ClassScore operator+(const ClassScore& other) const {
    return {samples + other.samples, correct + other.correct, predicted + other.predicted};
  }
};

// Calls visit(index, label, predicted) for each decision in one sample's output: one for each pixel with
// classes, one for each output with labels, and none in a regression. If the targets are probabilities, the
// label is the likeliest class. Ignored targets are passed over. Validation and `gputrain eval` both use this
// function, so they cannot disagree.
template <class Visit>
void for_each_prediction(const DataDescription& data, std::span<const float> output, const std::byte* target,
                         Visit visit) {
  const nn::DataLayout& layout = data.layout;
  const auto* values = reinterpret_cast<const float*>(target);
  if (data.targets == nn::TargetKind::labels) {
    for (std::size_t i = 0; i < output.size(); ++i) {
      if (!std::isnan(values[i])) visit(i, values[i] > 0.5F ? 1 : 0, output[i] > 0 ? 1 : 0);
    }
  }
  if (data.targets != nn::TargetKind::classes) return;
  const std::size_t classes = layout.output.c;
  const auto argmax = [=](const float* row) { return nn::index_of_largest({row, classes}); };
  for (std::size_t pixel = 0; pixel < output.size() / classes; ++pixel) {
    const int label = layout.target_type == nn::DType::i32 ? reinterpret_cast<const int*>(target)[pixel]
                                                           : argmax(values + pixel * classes);
    if (label != nn::ignored_label) visit(pixel, label, argmax(&output[pixel * classes]));
  }
}

// Records that `count` samples with that label got that prediction.
inline void count_prediction(std::span<ClassScore> scores, int label, int predicted, std::int64_t count = 1) {
  scores[label].samples += count;
  scores[predicted].predicted += count;
  if (label == predicted) scores[label].correct += count;
}

// The sums for one target of a regression, in its own units. The targets are measured from their mean in
// training.
struct ErrorSums {
  double count = 0, absolute = 0, squared = 0, targets = 0, squared_targets = 0;

  ErrorSums operator+(const ErrorSums& other) const {
    return {count + other.count, absolute + other.absolute, squared + other.squared, targets + other.targets,
            squared_targets + other.squared_targets};
  }
};

// One class or label against the rest. It has no points unless there are samples on both sides.
struct RocCurve {
  double area = 0;
  // Pairs of a false and a true positive rate, thinned out for drawing.
  std::vector<std::array<float, 2>> points;
};

struct Scores {
  std::vector<ClassScore> classes;  // Each label has two in turn, for 0 and for 1.
  std::vector<RocCurve> curves;     // One for each class or label, or none.
  std::vector<ErrorSums> errors;    // One for each target of a regression.
};

class ScoreKeeper {
 public:
  // `data` must outlive the keeper.
  explicit ScoreKeeper(const DataDescription& data);

  // Adds one sample. `output` and `target` are in NHWC order, and the target is not normalised.
  void add(std::span<const float> output, const std::byte* target);

  // Returns the bytes that each rank passed to it.
  using Gather = std::function<std::vector<std::string>(const std::string&)>;
  // Returns the scores of all ranks, which must all call this.
  Scores finish(const Gather& gather) const;

  struct Ranked {
    float probability;
    std::uint16_t output, is_positive;
  };

 private:
  void add_errors(std::span<const float> output, const float* target);
  void add_ranks(std::span<const float> output, std::size_t index, int label);

  const DataDescription& data_;
  Scores scores_;
  std::vector<Ranked> ranked_;
};

}  // namespace gputrain
