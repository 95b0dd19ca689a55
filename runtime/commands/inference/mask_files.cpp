#include "runtime/commands/inference/mask_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "runtime/kinds/pictures/image_source.hpp"

namespace gputrain {
namespace {

// The two pixels between which a larger or smaller image's pixel lies, and the weight of the second.
struct Neighbours {
  Neighbours(int index, int from, int to) {
    const double centre = std::clamp((index + 0.5) * from / to - 0.5, 0.0, from - 1.0);
    first = static_cast<std::int64_t>(centre);
    second = std::min<std::int64_t>(first + 1, from - 1);
    weight = static_cast<float>(centre - std::floor(centre));
  }

  std::int64_t first, second;
  float weight;
};

// Resizes one row of logits to the width of `columns`, and reorders it from WC to CW.
std::vector<float> resize_row(std::span<const float> row, int channels, std::span<const Neighbours> columns) {
  std::vector<float> resized;
  resized.reserve(channels * columns.size());
  for (int c = 0; c < channels; ++c) {
    for (const Neighbours& column : columns) {
      const float first = row[column.first * channels + c];
      resized.push_back(first + column.weight * (row[column.second * channels + c] - first));
    }
  }
  return resized;
}

// Resizes the logits bilinearly, and takes the likeliest class of each pixel. A single logit decides between
// 0 and 1.
std::vector<std::uint8_t> classes_of(std::span<const float> logits, const nn::Shape& shape,
                                     const nn::Extent& size) {
  const std::size_t width = size.w;
  std::vector<Neighbours> columns;
  columns.reserve(width);
  for (int x = 0; x < size.w; ++x) columns.emplace_back(x, shape.w, size.w);
  std::vector<std::uint8_t> classes(width * size.h);
  std::vector<float> upper;
  std::vector<float> lower;
  std::vector<float> best;
  for (int y = 0; y < size.h; ++y) {
    const Neighbours rows(y, shape.h, size.h);
    if (y == 0 || rows.first != Neighbours(y - 1, shape.h, size.h).first) {
      upper = resize_row(logits.subspan(rows.first * shape.w * shape.c), shape.c, columns);
      lower = resize_row(logits.subspan(rows.second * shape.w * shape.c), shape.c, columns);
    }
    best.assign(width, shape.c == 1 ? 0 : -HUGE_VALF);
    const std::span line = std::span(classes).subspan(y * width, width);
    for (int c = 0; c < shape.c; ++c) {
      const int label = shape.c == 1 ? 1 : c;
      for (std::size_t x = 0; x < width; ++x) {
        const float logit = upper[c * width + x] * (1 - rows.weight) + lower[c * width + x] * rows.weight;
        line[x] = logit > best[x] ? label : line[x];
        best[x] = std::max(best[x], logit);
      }
    }
  }
  return classes;
}

}  // namespace

MaskFiles::MaskFiles(const fs::path& output, bool is_folder, const Inference& inference)
    : dataset_(inference.dataset()) {
  const nn::DataLayout& layout = dataset_.description.layout;
  const int max_channels = dataset_.description.targets == nn::TargetKind::classes  ? 256
                           : dataset_.description.targets == nn::TargetKind::labels ? 1
                                                                                    : 0;
  if (!layout.output.is_spatial() || layout.output.c > max_channels)
    throw InputError(
        fmt::format("{} would hold masks, which need a model with one of up to 256 classes for each "
                    "pixel\nname a .csv, .json or .npy file",
                    output.string()));
  if (!is_folder && layout.val_samples > 1)
    throw InputError(fmt::format(
        "{} can hold one mask, and there are {} inputs\nname a folder, as in --output guessed-masks/",
        output.string(), layout.val_samples));
  std::set<fs::path> inputs;
  for (int sample = 0; dataset_.description.schema.format == "images" && sample < layout.val_samples;
       ++sample)
    inputs.insert(fs::weakly_canonical(dataset_.name_of(sample)));
  std::set<fs::path> taken;
  for (int sample = 0; sample < layout.val_samples; ++sample) {
    const fs::path file =
        is_folder ? output / fs::path(dataset_.name_of(sample)).filename().replace_extension(".png") : output;
    if (inputs.contains(fs::weakly_canonical(file)))
      throw InputError(file.string() + " is an input too, and would be lost\nname another place to write");
    inference.output_guard().check(file, [&](std::string_view /*start*/) {
      return is_own_mask_png(read_file(file, "the mask", 1 << 30));
    });
    if (!taken.insert(file).second)
      throw InputError(
          fmt::format("two inputs would both get the mask {}\npredict each folder by itself, or rename one",
                      file.string()));
    files_.push_back(file);
  }
  inference.output_guard().check_folder_for_pictures(is_folder ? output : fs::absolute(output).parent_path());
  std::error_code reported_by_the_write;
  if (is_folder) fs::create_directories(output, reported_by_the_write);
}

void MaskFiles::write(int sample, std::span<const float> logits) const {
  const nn::Shape& shape = dataset_.description.layout.output;
  nn::Extent size{shape.h, shape.w};
  if (dataset_.description.schema.format == "images") {
    const auto one_pixel = [](int /*width*/, int /*height*/) { return CropBox{0, 0, 1, 1}; };
    const Image picture = read_image(dataset_.name_of(sample), {.select_crop = one_pixel});
    size = {picture.height, picture.width};
  }
  write_output(files_[sample], encode_mask_png(size.w, size.h, classes_of(logits, shape, size)));
}

}  // namespace gputrain
