// Where a model is right and wrong on a set of samples. Those of several ranks add up.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/data/dataset.hpp"

namespace gputrain {

struct Mistake {
  int sample = 0;
  double loss = 0;
  int label = -1, predicted = -1;  // if the sample has one class
  double probability = 0;          // of the predicted one
};

struct ClassScore {
  std::int64_t samples = 0, found = 0, predicted = 0;
};

struct EvalStats {
  static constexpr std::size_t max_mistakes = 24;

  std::int64_t samples = 0;
  std::int64_t terms = 0;  // that the loss is a mean over
  double loss_sum = 0;     // without smoothing or class weights
  std::int64_t in_top_5 = 0;
  std::map<std::pair<int, int>, std::int64_t> confusion;  // by label and prediction
  std::vector<double> absolute_errors,
      squared_errors;  // of a regression: sums by channel, in the targets' own units
  std::vector<Mistake> worst;

  // Both are as the step has them, except that the target is not normalised.
  void add(const DataDescription& data, nn::LossKind loss, int sample, std::span<const float> output,
           const std::byte* target);
  void merge(const EvalStats& other);

  std::vector<ClassScore> class_scores(std::size_t classes) const;
};

// In place.
void softmax(std::span<double> values);

}  // namespace gputrain
