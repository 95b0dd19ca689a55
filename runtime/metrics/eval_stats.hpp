// Statistics of where a model is right and wrong on a set of samples, for `gputrain eval` and the report.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/data/dataset.hpp"
#include "runtime/metrics/class_scores.hpp"

namespace gputrain {

// A sample that the model got wrong.
struct Mistake {
  int sample = 0;
  double loss = 0;
  int label = -1, predicted = -1;  // Both are -1 unless the sample has a single class.
  double probability = 0;          // The probability that the model gave to the predicted class.
};

struct EvalStats {
  static constexpr std::size_t max_mistakes = 24;

  std::int64_t samples = 0;
  std::int64_t terms =
      0;                // The number of terms in `loss_sum`: pixels with cross-entropy, and otherwise values.
  double loss_sum = 0;  // The loss here has no label smoothing and no class weights.
  std::int64_t in_top_5 = 0;  // The terms whose label is among the five likeliest classes.
  std::map<std::pair<int, int>, std::int64_t> confusion;  // Counts each pair of a label and a prediction.
  // A regression's errors are summed for each channel, in the targets' own units.
  std::vector<double> absolute_errors, squared_errors;
  std::vector<Mistake> worst;  // The mistakes with the highest loss.

  // Adds one sample. `output` and `target` are in NHWC order, and the target is not normalised.
  void add(const DataDescription& data, nn::LossKind loss, int sample, std::span<const float> output,
           const std::byte* target);
  // Adds the samples of another rank.
  void merge(const EvalStats& other);
  std::vector<ClassScore> class_scores(std::size_t classes) const;
};

// Replaces logits with probabilities.
void softmax(std::span<double> values);

}  // namespace gputrain
