#include "runtime/report/report_page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/data/load_dataset.hpp"
#include "runtime/formats/image.hpp"
#include "runtime/report/curves.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/report/html.hpp"

namespace gputrain {
namespace {

// Draws the confusion matrix of the most confused classes.
std::string confusion_html(const Evaluation& evaluation) {
  constexpr std::size_t max_classes_shown = 30;
  const std::vector<std::string> names = evaluation.class_names();
  if (names.empty()) return "";
  const auto& confusion = evaluation.stats.confusion;
  const std::vector<ClassScore> scores = evaluation.stats.class_scores(names.size());
  std::vector<int> shown(names.size());
  std::iota(shown.begin(), shown.end(), 0);
  // The sort key is minus the sum of a class's false negatives and false positives.
  std::ranges::stable_sort(
      shown, {}, [&](int c) { return 2 * scores[c].correct - scores[c].samples - scores[c].predicted; });
  shown.resize(std::min(shown.size(), max_classes_shown));
  std::ranges::sort(shown);

  std::string html = fmt::format(
      "<h2>Confusion matrix</h2><p>Of the best weights. A row is a true class, and a column a "
      "prediction.{}<table class=matrix><thead><tr><th>",
      names.size() > max_classes_shown
          ? fmt::format(" These are the {} most confused of {} classes.", max_classes_shown, names.size())
          : "");
  for (const int c : shown) html += "<th>" + escape_html(names[c]);
  html += "<th>recall</thead>";
  for (const int label : shown) {
    const auto share = [&](std::int64_t count) {
      return static_cast<double>(count) /
             static_cast<double>(std::max<std::int64_t>(scores[label].samples, 1));
    };
    html += "<tr><th>" + escape_html(names[label]);
    for (const int predicted : shown) {
      const auto cell = confusion.find({label, predicted});
      html += cell == confusion.end() ? "<td>"
                                      : fmt::format("<td style='background:rgb({} / {:.2f})'>{}",
                                                    label == predicted ? "37 99 235" : "217 72 15",
                                                    0.7 * std::sqrt(share(cell->second)), cell->second);
    }
    html += scores[label].samples > 0 ? fmt::format("<td>{:.1f}%\n", 100 * share(scores[label].correct))
                                      : "<td>\n";
  }
  return html + "</table>";
}

// A table of very many classes would drown the page, and `gputrain eval` has it.
std::string evaluation_html(const Evaluation& evaluation) {
  constexpr int max_outputs_listed = 200;
  if (evaluation.stats.samples == 0) return "";
  std::string html = evaluation.class_names().empty() ? "<h2>Errors</h2>" : "<h2>Figures</h2>";
  if (evaluation.data.layout.output.c <= max_outputs_listed)
    html += "<p>Of the best weights.<pre>" + escape_html_lines(describe_figures(evaluation)) + "</pre>";
  return html + roc_html(evaluation) + estimates_html(evaluation) + confusion_html(evaluation);
}

// Returns the value at an index of stored values.
float stored_value(const std::vector<std::byte>& bytes, nn::DType type, std::size_t index) {
  if (type == nn::DType::u8) return static_cast<float>(std::to_integer<int>(bytes[index]));
  if (type == nn::DType::i32) return static_cast<float>(reinterpret_cast<const int*>(bytes.data())[index]);
  return reinterpret_cast<const float*>(bytes.data())[index];
}

// Float values are scaled to the sample's own range. Unless there are three channels, only the first is
// shown.
Image thumbnail_of(const nn::DataLayout& layout, const std::vector<std::byte>& input) {
  const nn::Shape& shape = layout.input;
  std::vector<float> values(shape.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = stored_value(input, layout.input_type, i);
  const bool has_bytes = layout.input_type == nn::DType::u8;
  const double low = has_bytes ? 0 : std::ranges::min(values);
  const double range = has_bytes ? 255 : std::max(std::ranges::max(values) - low, 1e-30);
  const Thumbnail thumbnail(shape);
  Image image(thumbnail.width, thumbnail.height);
  for (std::size_t i = 0; i < image.bytes(); ++i) {
    const float value = values[thumbnail.source_of(i / 3) * shape.c + (shape.c == 3 ? i % 3 : 0)];
    image.rgb[i] = static_cast<std::uint8_t>(std::lround(255 * (value - low) / range));
  }
  return image;
}

Image with_overlay(Image image, const std::vector<int>& classes) {
  for (std::size_t i = 0; i < image.bytes(); ++i) {
    if (const int label = classes[i / 3]; label > 0)
      image.rgb[i] = (image.rgb[i] + std::min(2 * colour_of_class(label)[i % 3], 255)) / 2;
  }
  return image;
}

std::vector<int> true_map(const nn::DataLayout& layout, const std::vector<std::byte>& target) {
  const Thumbnail thumbnail(layout.target);
  std::vector<int> classes(thumbnail.pixels());
  for (std::size_t pixel = 0; pixel < classes.size(); ++pixel) {
    const float label = stored_value(target, layout.target_type, thumbnail.source_of(pixel));
    classes[pixel] = label > 0 ? static_cast<int>(std::lround(label)) : 0;
  }
  return classes;
}

bool shows_overlays(const nn::DataLayout& layout, const Mistake& mistake) {
  return !mistake.map.empty() && !layout.is_signal && layout.target == layout.input.with_channels(1);
}

std::string image_html(const Image& image) {
  return R"(<img alt="" src="data:image/png;base64,)" + base64(encode_png(image.pixels())) + "\"> ";
}

// Returns "" if the inputs are not images. The run is complete without a picture, so one whose file has gone
// or changed is left out.
std::string pictures_html(const Dataset& dataset, const Mistake& mistake) try {
  const DataDescription& data = dataset.description;
  const nn::DataLayout& layout = data.layout;
  if (!layout.input.is_spatial() || layout.is_signal) return "";
  const std::unique_ptr<SampleSource> source = open_samples(data, dataset.samples);
  std::vector<std::byte> input(data.input_bytes());
  source->load_input(layout.train_samples + mistake.sample, {}, input.data());
  if (!shows_overlays(layout, mistake)) return image_html(thumbnail_of(layout, input));
  std::vector<std::byte> target(data.target_bytes());
  source->load_target(layout.train_samples + mistake.sample, {}, target.data());
  return image_html(with_overlay(thumbnail_of(layout, input), true_map(layout, target))) +
         image_html(with_overlay(thumbnail_of(layout, input), mistake.map));
} catch (const InputError&) {
  return "";
}

// Shows the validation samples that the model got most wrong.
std::string mistakes_html(const Dataset& dataset, const EvalStats& stats) {
  if (stats.worst.empty()) return "";
  const DataDescription& data = dataset.description;

  std::string html = "<h2>The worst mistakes</h2>";
  if (shows_overlays(data.layout, stats.worst.front()))
    html +=
        "<p>Each pair has the true classes on the left, and the predicted ones on the right. Class 0 has no "
        "colour.<p>";
  for (const Mistake& mistake : stats.worst) {
    const std::string name = dataset.name_of(mistake.sample);
    const std::string caption =
        mistake.label < 0
            ? fmt::format("loss {:.3g}", mistake.loss)
            : fmt::format("<b>{}</b> taken for <b>{}</b>, at {:.0f}%",
                          escape_html(data.schema.class_name(mistake.label)),
                          escape_html(data.schema.class_name(mistake.predicted)), 100 * mistake.probability);
    html += fmt::format("<figure class={} title=\"{}\">{}<figcaption>{}<br>{}</figcaption></figure>\n",
                        mistake.map.empty() ? "mistake" : "'mistake map'", escape_html(name),
                        pictures_html(dataset, mistake), caption, escape_html(dataset.caption_of(name)));
  }
  return html;
}

std::string samples_html(const std::vector<TextSample>& samples) {
  if (samples.empty()) return "";
  std::string html =
      "<h2>Samples</h2><p>The best weights continue each prompt with their likeliest tokens."
      "<table class=samples><tr><th>Prompt<th>The model<th>The data";
  for (const TextSample& sample : samples) {
    html += "<tr>";
    for (const std::string& text : {sample.prompt, sample.generated, sample.expected})
      html += "<td><pre>" + escape_html_lines(text) + "</pre>";
  }
  return html + "</table>";
}

std::string step_time_html(const Summary& summary) {
  if (summary.step_ms == 0) return "";
  const StepSplit& split = summary.step_split_ms;
  std::string html = "<h2>Where a step's time goes</h2><table>";
  for (const auto& [name, ms] : {std::pair("computing", split.compute),
                                 {"loading data", split.data},
                                 {"waiting for other ranks", split.ranks},
                                 {"waiting for the host", split.host}})
    html += fmt::format("<tr><td>{0}<td><meter value={1:.6f} max={2:.6f}></meter><td>{1:.3f} ms", name, ms,
                        summary.step_ms);
  return html + "</table>";
}

}  // namespace

std::string report_page(const Summary& summary, const Plan& plan, const Dataset& dataset,
                        const Evaluation& evaluation, const std::vector<TextSample>& samples,
                        const fs::path& folder) {
  return html_page(
      folder.filename(),
      fmt::format("<pre>{}</pre>\n<h2>Curves</h2>{}\n{}{}{}\n<h2>Placement</h2><pre>{}</pre>",
                  escape_html_lines(describe(summary)), curves_html(folder), evaluation_html(evaluation),
                  mistakes_html(dataset, evaluation.stats) + samples_html(samples), step_time_html(summary),
                  escape_html_lines(describe(plan))));
}

}  // namespace gputrain
