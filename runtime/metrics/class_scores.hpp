// Decides which class a model predicts. Validation during training and `gputrain eval` both use this file, so
// they cannot disagree.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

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
// label is the likeliest class. Ignored targets are passed over.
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
  const auto argmax = [=](const float* row) {
    return static_cast<int>(std::max_element(row, row + classes) - row);
  };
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

// Replaces logits with probabilities.
inline void softmax(std::span<double> values) {
  const double largest = std::ranges::max(values);
  for (double& value : values) value = std::exp(value - largest);
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  for (double& value : values) value /= sum;
}

}  // namespace gputrain
