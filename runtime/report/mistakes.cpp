#include "runtime/report/mistakes.hpp"

#include <fmt/format.h>

#include "runtime/formats/image.hpp"
#include "runtime/report/html.hpp"

namespace gputrain {
namespace {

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

}  // namespace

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

}  // namespace gputrain
