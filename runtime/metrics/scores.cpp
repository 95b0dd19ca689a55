#include "runtime/metrics/scores.hpp"

#include <cstring>
#include <utility>

namespace gputrain {
namespace {

using Ranked = ScoreKeeper::Ranked;

// Returns the values of all ranks, in rank order.
template <class T>
std::vector<T> gather_values(const std::vector<T>& own, const ScoreKeeper::Gather& gather) {
  std::vector<T> all;
  for (const std::string& bytes :
       gather({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(T)})) {
    const std::size_t first = all.size();
    all.resize(first + bytes.size() / sizeof(T));
    if (!bytes.empty()) std::memcpy(static_cast<void*>(&all[first]), bytes.data(), bytes.size());
  }
  return all;
}

template <class T>
std::vector<T> sum_over_ranks(const std::vector<T>& own, const ScoreKeeper::Gather& gather) {
  const std::vector<T> all = gather_values(own, gather);
  std::vector<T> sums(own.size());
  for (std::size_t i = 0; i < all.size(); ++i) sums[i % own.size()] = sums[i % own.size()] + all[i];
  return sums;
}

// The samples are sorted by falling probability. Those that tie make one straight segment.
RocCurve roc_curve(std::span<const Ranked> samples) {
  constexpr double spacing = 0.01;
  const auto positives = static_cast<double>(std::ranges::count(samples, 1, &Ranked::is_positive));
  const double negatives = static_cast<double>(samples.size()) - positives;
  if (positives == 0 || negatives == 0) return {};
  RocCurve curve{0, {{0, 0}}};
  std::array<double, 2> counts{};
  std::array<double, 2> earlier{};
  for (std::size_t i = 0; i < samples.size(); ++i) {
    ++counts[samples[i].is_positive];
    const bool is_last = i + 1 == samples.size();
    if (!is_last && samples[i + 1].probability == samples[i].probability) continue;
    curve.area += (counts[0] - earlier[0]) * (counts[1] + earlier[1]) / (2 * positives * negatives);
    earlier = counts;
    const std::array point{static_cast<float>(counts[0] / negatives),
                           static_cast<float>(counts[1] / positives)};
    if (is_last || point[0] + point[1] - curve.points.back()[0] - curve.points.back()[1] >= spacing)
      curve.points.push_back(point);
  }
  return curve;
}

}  // namespace

ScoreKeeper::ScoreKeeper(const DataDescription& data) : data_(data) {
  const std::size_t outputs = data.layout.output.c;
  if (data.targets == nn::TargetKind::values) {
    scores_.errors.resize(outputs);
    return;
  }
  scores_.classes.resize(data.targets == nn::TargetKind::labels ? 2 * outputs : outputs);
  if (has_roc_curves(data.layout)) scores_.curves.resize(outputs);
}

void ScoreKeeper::add(std::span<const float> output, const std::byte* target) {
  if (!scores_.errors.empty()) return add_errors(output, reinterpret_cast<const float*>(target));
  for_each_prediction(data_, output, target, [&](std::size_t index, int label, int predicted) {
    const std::size_t first =
        data_.targets == nn::TargetKind::labels ? 2 * (index % data_.layout.output.c) : 0;
    count_prediction(std::span(scores_.classes).subspan(first), label, predicted);
    if (!scores_.curves.empty()) add_ranks(output, index, label);
  });
}

void ScoreKeeper::add_errors(std::span<const float> output, const float* target) {
  const Normalization& scaling = data_.target_normalization;
  for (std::size_t i = 0; i < output.size(); ++i) {
    if (std::isnan(target[i])) continue;
    const std::size_t c = i % scores_.errors.size();
    const double centred = target[i] - scaling.mean[c];
    const double error = output[i] * scaling.std[c] - centred;
    scores_.errors[c] =
        scores_.errors[c] + ErrorSums{1, std::abs(error), error * error, centred, centred * centred};
  }
}

// The probabilities are rounded as those of `predict` are, so that both have the same ties.
void ScoreKeeper::add_ranks(std::span<const float> output, std::size_t index, int label) {
  const auto add_rank = [&](double probability, std::size_t of_output, bool is_positive) {
    if (!std::isnan(probability))
      ranked_.push_back({static_cast<float>(probability), static_cast<std::uint16_t>(of_output),
                         static_cast<std::uint16_t>(is_positive)});
  };
  if (data_.targets == nn::TargetKind::labels) return add_rank(nn::sigmoid(output[index]), index, label == 1);
  std::vector<float> probabilities(output.begin(), output.end());
  nn::replace_by_softmax(probabilities);
  for (int c = 0; c < std::ssize(output); ++c) add_rank(probabilities[c], c, c == label);
}

Scores ScoreKeeper::finish(const Gather& gather) const {
  Scores all{sum_over_ranks(scores_.classes, gather), scores_.curves, sum_over_ranks(scores_.errors, gather)};
  std::vector<Ranked> ranked = gather_values(ranked_, gather);
  std::ranges::sort(ranked, {}, [](const Ranked& item) { return std::pair(item.output, -item.probability); });
  auto end = ranked.begin();
  for (std::size_t output = 0; output < all.curves.size(); ++output) {
    const auto begin = std::exchange(end, std::ranges::upper_bound(ranked, output, {}, &Ranked::output));
    all.curves[output] = roc_curve({begin, end});
  }
  return all;
}

}  // namespace gputrain
