// Sums up a validation set's outputs and targets, over all ranks, into what the figures are computed from.
#pragma once

#include <array>

#include "runtime/data/dataset.hpp"
#include "runtime/metrics/class_scores.hpp"

namespace gputrain {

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
  std::vector<std::array<float, 2>>
      points;  // Pairs of a false and a true positive rate, thinned out for drawing.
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
