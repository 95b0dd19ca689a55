#include "runtime/commands/inference/prediction_text.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "nn/core/logits.hpp"
#include "runtime/base/text.hpp"
#include "runtime/commands/output_guard.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/formats/array.hpp"
#include "runtime/kinds/tables/csv_file.hpp"
#include "runtime/metrics/evaluation.hpp"

namespace gputrain {
namespace {

std::string csv_line(const Row& row) {
  return fmt::format("{}\n", fmt::join(transformed(row, csv_cell), ","));
}

PredictionText::Prediction likeliest_classes(int sample, std::span<const float> logits, int count) {
  std::vector<int> labels{nn::index_of_largest(logits)};
  if (count > 1) {
    labels.resize(logits.size());
    std::iota(labels.begin(), labels.end(), 0);
    std::ranges::partial_sort(labels, labels.begin() + count, [&](int a, int b) {
      return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
    });
    labels.resize(count);
  }
  const float largest = logits[labels.front()];
  const double sum = nn::sum_of_exp(logits, largest);
  const auto probability = [&](int label) {
    return static_cast<float>(std::exp(logits[label] - largest) / sum);
  };
  return {sample, transformed(labels, probability), labels};
}

}  // namespace

PredictionText::PredictionText(const Dataset& dataset, std::optional<int> top)
    : dataset_(dataset),
      data_(dataset.description),
      top_(top ? std::optional(std::min(*top, data_.layout.output.c)) : top) {}

PredictionText::Prediction PredictionText::convert(int sample, std::span<const float> output) const {
  if (top_) return likeliest_classes(sample, output, *top_);
  const std::size_t channels = data_.layout.output.c;
  const Normalization& units = data_.target_normalization;
  std::vector<float> all(output.begin(), output.end());
  for (std::span<float> rest = all; !rest.empty(); rest = rest.subspan(channels)) {
    const std::span<float> values = rest.first(channels);
    if (data_.targets == nn::TargetKind::classes) nn::replace_by_softmax(values);
    if (data_.targets == nn::TargetKind::labels) nn::replace_by_sigmoid(values);
    for (std::size_t c = 0; data_.targets == nn::TargetKind::values && c < channels; ++c)
      values[c] = static_cast<float>(values[c] * units.std[c] + units.mean[c]);
  }
  nn::to_torch_order({.shape = data_.layout.output}, all);
  return {sample, std::move(all)};
}

Row PredictionText::heading() const {
  Row names{dataset_.name_heading};
  for (std::int64_t i = 0; i < (top_ ? *top_ : data_.layout.output.size()); ++i) {
    const std::string suffix = i == 0 ? "" : fmt::format("_{}", i + 1);
    if (top_) names.push_back("class" + suffix);
    names.push_back(top_ ? "probability" + suffix : output_name(data_, i));
  }
  return names;
}

Row PredictionText::row(const Prediction& prediction) const {
  Row cells{dataset_.name_of(prediction.sample)};
  for (std::size_t i = 0; i < prediction.values.size(); ++i) {
    if (top_) cells.push_back(data_.schema.class_name(prediction.labels[i]));
    cells.push_back(fmt::format("{}", prediction.values[i]));
  }
  return cells;
}

std::string PredictionText::header(Form form) const {
  if (form != array) return form == json ? "{\n  \"predictions\": [" : csv_line(heading());
  nn::Dims shape = data_.layout.output_dims();
  shape.insert(shape.begin(), data_.layout.val_samples);
  return format_npy_header("<f4", shape);
}

std::string PredictionText::entry(Form form, const Prediction& prediction) const {
  const std::vector<float>& values = prediction.values;
  if (form == csv) return csv_line(row(prediction));
  if (form == array) return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
  Json list = Json::array();
  for (std::size_t i = 0; i < values.size(); ++i)
    list.push_back(
        top_ ? Json{{"class", data_.schema.class_name(prediction.labels[i])}, {"probability", values[i]}}
             : Json(values[i]));
  Json object{{"input", dataset_.name_of(prediction.sample)}};
  if (top_) object.update(list.front());
  object[top_ ? "top" : "values"] = std::move(list);
  return fmt::format("{}\n    {}", prediction.sample == 0 ? "" : ",",
                     fmt::join(split(json_text(object, 2), '\n'), "\n    "));
}

bool PredictionText::is_own(Form form, std::string_view start) const {
  return form == array ? is_npy(start) : form == json ? start.starts_with(header(json)) : is_own_csv(start);
}

// A user's own table of true values may have the header that predicted quantities get. Predictions are
// written as exactly these floats, and have more decimals than measurements and prices do.
bool PredictionText::is_own_csv(std::string_view start) const {
  const std::vector<std::string> lines = split(start, '\n');
  const std::vector<std::string> header = split(lines.front(), ',');
  if (header.size() >= 3 && header[1] == "class" && header[2] == "probability")
    return header.back().starts_with("probability");
  const bool is_numbered = header.front() == "row" || header.front() == "input";
  if (lines.size() < 3 ||
      !lines.front().starts_with((is_numbered ? header.front() : csv_cell(dataset_.name_heading)) + "," +
                                 csv_cell(output_name(data_, 0))))
    return false;
  bool has_many_digits = is_numbered;
  for (const std::string& line : std::span(lines).subspan(1, lines.size() - 2)) {
    const std::string value = split(line, ',').back();
    if (value != fmt::format("{}", parse_number<float>(value).value_or(NAN))) return false;
    // From six digits before the point on, a float has no room for three decimals.
    if (const std::size_t point = value.find('.'); point != std::string::npos)
      has_many_digits |= value.size() > 6 && (value.size() - point > 3 || point >= 6);
  }
  return has_many_digits;
}

}  // namespace gputrain
