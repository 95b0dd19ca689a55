#include "runtime/metrics/class_scores.hpp"

#include <numeric>

namespace gputrain {

int class_count(const nn::DataLayout& layout, nn::LossKind loss) {
  if (loss == nn::LossKind::cross_entropy) return layout.output.c;
  return loss == nn::LossKind::bce ? 2 : 0;
}

std::optional<double> accuracy(std::span<const ClassScore> scores) {
  const ClassScore total = std::accumulate(scores.begin(), scores.end(), ClassScore{});
  if (total.samples == 0) return std::nullopt;
  return static_cast<double>(total.correct) / static_cast<double>(total.samples);
}

std::optional<double> balanced_accuracy(std::span<const ClassScore> scores) {
  double recall_sum = 0;
  int classes = 0;
  for (const ClassScore& score : scores) {
    if (score.samples == 0) continue;
    recall_sum += static_cast<double>(score.correct) / static_cast<double>(score.samples);
    ++classes;
  }
  return classes > 0 ? std::optional(recall_sum / classes) : std::nullopt;
}

}  // namespace gputrain
