#include "runtime/metrics/eval_stats.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gputrain {
namespace {

void keep_worst(std::vector<Mistake>& mistakes) {
  std::ranges::sort(mistakes, {},
                    [](const Mistake& mistake) { return std::pair(-mistake.loss, mistake.sample); });
  mistakes.resize(std::min(mistakes.size(), EvalStats::max_mistakes));
}

double log_sum_exp(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

// Scores one prediction, for a sample or for a pixel of a map, and counts it in the top-5 accuracy. `wanted`
// has a probability for each class, and is empty if the target is a label.
Mistake score_prediction(EvalStats& stats, std::span<const float> logits, int label, int predicted,
                         std::span<const float> wanted) {
  const double normalizer = log_sum_exp(logits);
  double loss = wanted.empty() ? normalizer - logits[label] : 0;
  for (std::size_t c = 0; c < wanted.size(); ++c) loss += wanted[c] * (normalizer - logits[c]);
  stats.in_top_5 +=
      std::ranges::count_if(logits, [&](float logit) { return logit > logits[label]; }) < 5 ? 1 : 0;
  return {0, loss, label, predicted, std::exp(logits[predicted] - normalizer)};
}

// Returns one value's loss, and in a regression adds its error to the sums.
double add_value(EvalStats& stats, const Moments& scaling, nn::LossKind loss, std::size_t channel,
                 float output, float target) {
  if (loss == nn::LossKind::bce) return nn::elementwise_loss(loss, output, target).value;
  const double error = output * scaling.std[channel] + scaling.mean[channel] - target;
  stats.absolute_errors.resize(scaling.mean.size());
  stats.squared_errors.resize(scaling.mean.size());
  stats.absolute_errors[channel] += std::abs(error);
  stats.squared_errors[channel] += error * error;
  return nn::elementwise_loss(loss, static_cast<float>(error / scaling.std[channel]), 0).value;
}

}  // namespace

void softmax(std::span<double> values) {
  const double largest = std::ranges::max(values);
  for (double& value : values) value = std::exp(value - largest);
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  for (double& value : values) value /= sum;
}

void EvalStats::add(const DataDescription& data, nn::LossKind loss, int sample, std::span<const float> output,
                    const std::byte* target) {
  const std::size_t channels = data.layout.output.c;
  const bool is_cross_entropy = loss == nn::LossKind::cross_entropy;

  const auto* values = reinterpret_cast<const float*>(target);
  Mistake last;
  double sum = 0;
  std::int64_t own_terms = 0;
  for_each_prediction(data.layout, loss, output, target, [&](std::size_t i, int label, int predicted) {
    ++confusion[{label, predicted}];
    if (!is_cross_entropy) return;
    const auto wanted = data.layout.target_type == nn::DType::i32
                            ? std::span<const float>()
                            : std::span(values + i * channels, channels);
    last = score_prediction(*this, output.subspan(i * channels, channels), label, predicted, wanted);
    sum += last.loss;
    ++own_terms;
  });
  for (std::size_t i = 0; !is_cross_entropy && i < output.size(); ++i) {
    if (std::isnan(values[i])) continue;
    sum += add_value(*this, data.target_moments, loss, i % channels, output[i], values[i]);
    ++own_terms;
  }
  if (own_terms == 0) return;
  ++samples;
  terms += own_terms;
  loss_sum += sum;
  const bool has_single_label = is_cross_entropy && output.size() == channels;
  if ((has_single_label && last.label == last.predicted) || std::isnan(sum)) return;
  worst.push_back(has_single_label ? Mistake{sample, sum, last.label, last.predicted, last.probability}
                                   : Mistake{sample, sum / static_cast<double>(own_terms)});
  if (worst.size() > 4 * max_mistakes) keep_worst(worst);
}

void EvalStats::merge(const EvalStats& other) {
  samples += other.samples;
  terms += other.terms;
  loss_sum += other.loss_sum;
  in_top_5 += other.in_top_5;
  for (const auto& [cell, count] : other.confusion) confusion[cell] += count;
  absolute_errors.resize(std::max(absolute_errors.size(), other.absolute_errors.size()));
  squared_errors.resize(absolute_errors.size());
  for (std::size_t c = 0; c < other.absolute_errors.size(); ++c) {
    absolute_errors[c] += other.absolute_errors[c];
    squared_errors[c] += other.squared_errors[c];
  }
  worst.insert(worst.end(), other.worst.begin(), other.worst.end());
  keep_worst(worst);
}

std::vector<ClassScore> EvalStats::class_scores(std::size_t classes) const {
  std::vector<ClassScore> scores(classes);
  for (const auto& [cell, count] : confusion) count_prediction(scores, cell.first, cell.second, count);
  return scores;
}

}  // namespace gputrain
