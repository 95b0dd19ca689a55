#include "runtime/metrics/eval_stats.hpp"

#include <algorithm>
#include <cmath>

namespace gputrain {
namespace {

void keep_worst(std::vector<Mistake>& mistakes) {
  std::ranges::sort(mistakes, {},
                    [](const Mistake& mistake) { return std::pair(-mistake.loss, mistake.sample); });
  mistakes.resize(std::min(mistakes.size(), EvalStats::max_mistakes));
}

// Scores one prediction, for a sample or for a pixel of a map, and counts it in the top-5 accuracy. `wanted`
// has a probability for each class, and is empty if the target is a label.
Mistake score_prediction(EvalStats& stats, std::span<const float> logits, int label, int predicted,
                         std::span<const float> wanted) {
  const double normalizer = logits[predicted] + std::log(nn::sum_of_exp(logits, logits[predicted]));
  double loss = wanted.empty() ? normalizer - logits[label] : 0;
  for (std::size_t c = 0; c < wanted.size(); ++c) loss += wanted[c] * (normalizer - logits[c]);
  int likelier = 0;
  for (const float logit : logits) likelier += logit > logits[label] ? 1 : 0;
  stats.in_top_5 += likelier < 5 ? 1 : 0;
  return {0, loss, label, predicted, std::exp(logits[predicted] - normalizer)};
}

// Which samples are kept does not depend on the ranks. Of a map, only the first pixel is.
void add_estimates(const DataDescription& data, int sample, std::span<const float> output,
                   const float* targets, std::vector<Estimate>& estimates) {
  constexpr int max_samples = 500;
  constexpr int max_targets = 6;
  if (sample % nn::ceil_div(data.layout.val_samples, max_samples) != 0) return;
  for (int c = 0; c < std::min(data.layout.output.c, max_targets); ++c) {
    const double predicted = output[c] * data.target_normalization.std[c] + data.target_normalization.mean[c];
    if (std::isfinite(predicted + targets[c])) estimates.push_back({c, targets[c], predicted});
  }
}

std::vector<int> predicted_map(const nn::Shape& shape, std::span<const float> output) {
  const Thumbnail thumbnail(shape);
  std::vector<int> classes(thumbnail.pixels());
  for (std::size_t pixel = 0; pixel < classes.size(); ++pixel) {
    const std::span<const float> logits = output.subspan(thumbnail.source_of(pixel) * shape.c, shape.c);
    classes[pixel] = shape.c == 1 ? static_cast<int>(logits.front() > 0) : nn::index_of_largest(logits);
  }
  return classes;
}

}  // namespace

void EvalStats::add(const DataDescription& data, const nn::Objective& objective, int sample,
                    std::span<const float> output, const std::byte* target) {
  const std::size_t channels = data.layout.output.c;
  const bool has_classes = data.targets == nn::TargetKind::classes;
  const bool has_values = data.targets == nn::TargetKind::values;
  const auto* values = reinterpret_cast<const float*>(target);
  Mistake last;
  double sum = 0;
  std::int64_t own_terms = 0;
  for_each_prediction(data, output, target, [&](std::size_t i, int label, int predicted) {
    ++confusion[{label, predicted}];
    if (!has_classes) return;
    const auto wanted = data.layout.target_type == nn::DType::i32
                            ? std::span<const float>()
                            : std::span(values + i * channels, channels);
    last = score_prediction(*this, output.subspan(i * channels, channels), label, predicted, wanted);
    sum += last.loss;
    ++own_terms;
  });
  for (std::size_t i = 0; !has_classes && i < output.size(); ++i) {
    if (std::isnan(values[i])) continue;
    const Normalization& scaling = data.target_normalization;
    const double wanted =
        has_values ? (values[i] - scaling.mean[i % channels]) / scaling.std[i % channels] : values[i];
    sum += objective.loss_of_output(output[i], static_cast<float>(wanted));
    ++own_terms;
  }
  if (own_terms == 0) return;
  if (has_values) add_estimates(data, sample, output, values, estimates);
  ++samples;
  terms += own_terms;
  loss_sum += sum;
  const bool has_single_label = has_classes && output.size() == channels;
  if ((has_single_label && last.label == last.predicted) || std::isnan(sum)) return;
  worst.push_back(has_single_label ? Mistake{sample, sum, last.label, last.predicted, last.probability}
                                   : Mistake{sample, sum / static_cast<double>(own_terms)});
  if (data.layout.output.is_spatial() && (has_classes || (!has_values && channels == 1)))
    worst.back().map = predicted_map(data.layout.output, output);
  if (worst.size() > 4 * max_mistakes) keep_worst(worst);
}

void EvalStats::merge(const EvalStats& other) {
  samples += other.samples;
  terms += other.terms;
  loss_sum += other.loss_sum;
  in_top_5 += other.in_top_5;
  for (const auto& [cell, count] : other.confusion) confusion[cell] += count;
  estimates.insert(estimates.end(), other.estimates.begin(), other.estimates.end());
  scores = other.scores;
  own_loss = other.own_loss;
  worst.insert(worst.end(), other.worst.begin(), other.worst.end());
  keep_worst(worst);
}

std::vector<ClassScore> EvalStats::class_scores(std::size_t classes) const {
  std::vector<ClassScore> counts(classes);
  for (const auto& [cell, count] : confusion) count_prediction(counts, cell.first, cell.second, count);
  return counts;
}

}  // namespace gputrain
