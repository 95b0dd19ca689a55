// Converts a model's raw outputs to probabilities or values, and formats them for `gputrain predict`.
#include "runtime/commands/inference/predictions.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/text_table.hpp"
#include "runtime/formats/array.hpp"
#include "runtime/kinds/tables/csv_file.hpp"
#include "runtime/metrics/evaluation.hpp"

namespace gputrain {

bool Predictions::has_one_class(const Inference& inference) {
  return inference.dataset().description.targets == nn::TargetKind::classes &&
         !inference.dataset().description.layout.output.is_spatial();
}

Predictions::Predictions(const Inference& inference, std::optional<int> top)
    : dataset_(inference.dataset()), top_(top) {
  const nn::DataLayout& layout = dataset_.description.layout;
  const auto size = static_cast<std::size_t>(layout.output.size());
  width_ = std::min<std::size_t>(size, top.value_or(size));
  scores_.resize(width_ * layout.val_samples);
  inference.run([&](const Outputs& outputs) {
    for (std::size_t row = 0; row < outputs.values.size() / size; ++row)
      add(outputs.first + static_cast<int>(row), std::span(outputs.values).subspan(row * size, size));
  });
}

// Converts one sample's raw output to probabilities, or to values in the targets' units, and reorders it from
// HWC to CHW.
void Predictions::add(int sample, std::span<const float> output) {
  const DataDescription& data = dataset_.description;
  const std::size_t channels = data.layout.output.c;
  const std::size_t pixels = output.size() / channels;
  std::vector<Score> all(output.size());
  for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
    const std::span<const float> raw = output.subspan(pixel * channels, channels);
    std::vector<double> values(raw.begin(), raw.end());
    if (data.targets == nn::TargetKind::classes) softmax(values);
    for (std::size_t c = 0; c < channels; ++c) {
      if (data.targets == nn::TargetKind::labels) values[c] = nn::sigmoid(raw[c]);
      if (data.targets == nn::TargetKind::values)
        values[c] = values[c] * data.target_normalization.std[c] + data.target_normalization.mean[c];
      all[c * pixels + pixel] = {static_cast<int>(c), static_cast<float>(values[c])};
    }
  }
  if (top_)
    std::ranges::partial_sort(all, all.begin() + static_cast<std::ptrdiff_t>(width_), {},
                              [](const Score& score) { return std::pair(-score.value, score.label); });
  std::copy_n(all.begin(), width_, &scores_[sample * width_]);
}

std::vector<Row> Predictions::rows() const {
  const DataDescription& data = dataset_.description;
  std::vector<Row> rows{{dataset_.name_heading}};
  for (std::size_t i = 0; i < width_; ++i) {
    const std::string suffix = i == 0 ? "" : fmt::format("_{}", i + 1);
    if (top_) rows.front().push_back("class" + suffix);
    rows.front().push_back(top_ ? "probability" + suffix : output_name(data, i));
  }
  for (int sample = 0; sample < data.layout.val_samples; ++sample) {
    Row& row = rows.emplace_back(Row{dataset_.name_of(sample)});
    for (const Score& score : std::span(scores_).subspan(sample * width_, width_)) {
      if (top_) row.push_back(data.schema.class_name(score.label));
      row.push_back(fmt::format("{}", score.value));
    }
  }
  return rows;
}

// A user's own table of true values may have the header that predicted quantities get. Predictions are
// written as exactly these floats, and have more decimals than measurements and prices do.
bool Predictions::is_own_csv(std::string_view start, const Inference& inference) {
  const DataDescription& data = inference.dataset().description;
  const std::vector<std::string> lines = split(start, '\n');
  const std::vector<std::string> header = split(lines.front(), ',');
  if (header.size() >= 3 && header[1] == "class" && header[2] == "probability")
    return header.back().starts_with("probability");
  const bool is_numbered = header.front() == "row" || header.front() == "input";
  if (lines.size() < 3 ||
      !lines.front().starts_with((is_numbered ? header.front() : csv_cell(inference.dataset().name_heading)) +
                                 "," + csv_cell(output_name(data, 0))))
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

std::string Predictions::to_csv() const {
  std::string text;
  for (Row& row : rows()) {
    std::ranges::transform(row, row.begin(), csv_cell);
    text += fmt::format("{}\n", fmt::join(row, ","));
  }
  return text;
}

std::string Predictions::to_npy() const {
  nn::Dims shape = dataset_.description.layout.output_dims();
  shape.insert(shape.begin(), dataset_.description.layout.val_samples);
  std::string bytes = format_npy_header("<f4", shape);
  for (const Score& score : scores_)
    bytes.append(reinterpret_cast<const char*>(&score.value), sizeof score.value);
  return bytes;
}

std::string to_json(const Predictions& predictions) {
  const DataDescription& data = predictions.dataset_.description;
  Json list = Json::array();
  for (int sample = 0; sample < data.layout.val_samples; ++sample) {
    Json values = Json::array();
    for (const Predictions::Score& score :
         std::span(predictions.scores_).subspan(sample * predictions.width_, predictions.width_))
      values.push_back(predictions.top_ ? Json{{"class", data.schema.class_name(score.label)},
                                               {"probability", score.value}}
                                        : Json(score.value));
    Json entry{{"input", predictions.dataset_.name_of(sample)}};
    if (predictions.top_) entry.update(values.front());
    entry[predictions.top_ ? "top" : "values"] = values;
    list.push_back(std::move(entry));
  }
  return json_text({{"predictions", list}}, 2);
}

std::string describe(const Predictions& predictions) { return format_table(predictions.rows()); }

}  // namespace gputrain
