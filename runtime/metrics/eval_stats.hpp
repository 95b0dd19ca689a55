// Statistics of where a model is right and wrong on a set of samples, for `gputrain eval` and the report.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/data/load_dataset.hpp"
#include "runtime/metrics/scores.hpp"

namespace gputrain {

// A thumbnail shows every so many pixels of a picture.
struct Thumbnail {
  explicit Thumbnail(const nn::Shape& shape)
      : stride(nn::ceil_div(std::max(shape.h, shape.w), 160)),
        width(nn::ceil_div(shape.w, stride)),
        height(nn::ceil_div(shape.h, stride)),
        full_width(shape.w) {}

  std::size_t pixels() const { return std::size_t{1} * width * height; }
  std::size_t source_of(std::size_t pixel) const {
    return (pixel / width * full_width + pixel % width) * stride;
  }

  int stride, width, height, full_width;
};

// One value of a regression, in the target's own units.
struct Estimate {
  int target = 0;
  double truth = 0, predicted = 0;
};

// A sample that the model got wrong.
struct Mistake {
  int sample = 0;
  double loss = 0;
  int label = -1, predicted = -1;  // Both are -1 unless the sample has a single class.
  double probability = 0;          // The probability that the model gave to the predicted class.
  std::vector<int> map;            // For a map, the class predicted at each pixel of the thumbnail.
};

struct EvalStats {
  static constexpr std::size_t max_mistakes = 24;

  std::int64_t samples = 0;
  std::int64_t terms = 0;     // What `loss_sum` sums over: pixels with cross-entropy, otherwise values.
  double loss_sum = 0;        // The loss here has no label smoothing and no class weights.
  std::int64_t in_top_5 = 0;  // The terms whose label is among the five likeliest classes.
  std::map<std::pair<int, int>, std::int64_t> confusion;  // Counts each pair of a label and a prediction.
  std::vector<Estimate> estimates;  // Of some samples and the first few targets, for drawing.
  std::vector<Mistake> worst;       // The mistakes with the highest loss.
  // These two are over all ranks already. The second is set for a loss that only the device computes.
  Scores scores;
  std::optional<double> own_loss;

  // Adds one sample. `output` and `target` are in NHWC order, and the target is not normalised.
  void add(const DataDescription& data, const nn::Objective& objective, int sample,
           std::span<const float> output, const std::byte* target);
  // Adds the samples of another rank.
  void merge(const EvalStats& other);
  std::vector<ClassScore> class_scores(std::size_t classes) const;
};

}  // namespace gputrain
