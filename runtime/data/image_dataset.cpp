#include "runtime/data/image_dataset.hpp"

#include <fmt/format.h>

#include <utility>

#include "runtime/base/text.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/data/file_list.hpp"
#include "runtime/data/image_pairs.hpp"
#include "runtime/data/image_scan.hpp"
#include "runtime/data/image_source.hpp"
#include "runtime/data/masks.hpp"
#include "runtime/data/split.hpp"

namespace gputrain {
namespace {

// Lists the folders as they are now, and splits their images.
SplitImages list_and_split(const Settings& settings, const DataRequest& request) {
  const DataUse use = request.use;
  const DataRules rules = request.rules();
  if (use == DataUse::predict) return {list_images(settings.data.pictures, rules)};
  if (settings.data.masks) return pair_with_masks(settings, request);
  const std::string folder = settings.data.path.string();
  const ImageRoots roots = find_image_roots(folder, rules);
  if (!roots.unused.empty() && use == DataUse::evaluate_all && !roots.val)
    throw InputError(fmt::format("{} has {} and {}, but no val\nname the one to score", folder,
                                 roots.train.filename().string(), listed(roots.unused, "and")));
  const std::optional<std::string>& ignored = settings.data.ignore_label;
  const ImageList train = list_classes(
      roots.train,
      use == DataUse::train ? std::vector<std::string>() : request.trained_encoding().class_names, ignored,
      rules);
  const ImageList val = roots.val ? list_classes(*roots.val, train.class_names, ignored, rules) : ImageList{};
  const Split split = split_rows(use, settings, std::ssize(train.files),
                                 roots.val ? std::optional(std::ssize(val.files)) : std::nullopt,
                                 [&](int row) { return train.files[row].label; });

  ImageList all{train.class_names, {}, train.skipped, train.checksum + val.checksum, train.notes};
  for (const int row : split.train) all.files.push_back(train.files[row]);
  for (const int row : split.val) all.files.push_back((roots.val ? val : train).files[row]);
  all.skipped.insert(all.skipped.end(), val.skipped.begin(), val.skipped.end());
  all.notes.insert(all.notes.end(), val.notes.begin(), val.notes.end());
  if (ignored && use == DataUse::train && !train.has_ignored_class && !val.has_ignored_class)
    all.notes.push_back(fmt::format("data.ignore_label is '{}', which no folder is called; {}",
                                    printable(*ignored),
                                    did_you_mean(*ignored, train.class_names, "nothing is left out")));
  if (!roots.unused.empty())
    all.notes.push_back(fmt::format("left out {} in {}, since {}/ holds the classes",
                                    listed_briefly(roots.unused), folder, roots.train.filename().string()));
  return {std::move(all), static_cast<int>(split.train.size())};
}

// Returns the images of the run's stored list, unless it has none or the folder has changed too much.
SplitImages find_images(const Settings& settings, const DataRequest& request) {
  const DataSettings& data = settings.data;
  const Encoding& encoding = request.trained_encoding();
  std::optional<RestoredImages> restored = restore_file_list(request.file_list, data, encoding, [&] {
    return data.masks ? pictures_for_masks(data) : files_in_classes(data.path, encoding);
  });
  if (restored && !restored->too_many_changes) {
    SplitImages& images = restored->images;
    std::vector<ImageFile>& files = images.list.files;
    if (request.use != DataUse::train)
      files.erase(files.begin(), files.begin() + std::exchange(images.train_samples, 0));
    return std::move(images);
  }
  // The same files under other folder names have the same checksum.
  SplitImages images = list_and_split(settings, request);
  if (restored && request.resumes && images.list.checksum != restored->images.list.checksum)
    throw InputError(
        fmt::format("cannot resume: the data has changed\n{}\nundo that, or begin a new run in another "
                    "folder with this one as model.weights",
                    restored->too_many_changes.value()));
  return images;
}

SplitImages read_class_folders(const Settings& settings, const DataRequest& request, RawDataset& raw) {
  if (settings.train.loss != nn::LossKind::cross_entropy && request.use != DataUse::predict)
    settings.refuse(
        "train.loss",
        "must be cross_entropy for folders of classes\nremove it, or list the pictures in a manifest");
  SplitImages images = find_images(settings, request);
  const ImageList& list = images.list;
  raw.dataset.description.encoding.class_names = list.class_names;
  raw.dataset.description.layout.output = nn::vector_shape(static_cast<int>(list.class_names.size()));
  raw.class_totals.resize(list.class_names.size());
  for (int sample = 0; sample < images.train_samples; ++sample) ++raw.class_totals[list.files[sample].label];
  return images;
}

// A model that learns masks sees the whole picture.
ImageRule choose_image_rule(const Settings& settings, const DataRequest& request, bool has_masks) {
  const std::optional<ImageRule> trained = request.trained_encoding().image;
  ImageRule rule =
      request.use == DataUse::train ? settings.data.image : trained.value_or(settings.data.image);
  if (trained) rule.levels = trained->levels;
  if (has_masks) rule.crop_fraction = 1;
  rule.squashes |= has_masks;
  return rule;
}

void check_validation_remains(std::span<const ImageFile> files, int val_samples) {
  if (val_samples == 0 || !std::ranges::all_of(files.last(val_samples), &ImageFile::is_left_out)) return;
  const ImageFile& file = files.back();
  throw InputError(
      fmt::format("every validation picture is gone or unreadable{}, such as {}\nrestore them, or begin a "
                  "new run with this one as model.weights",
                  file.mask.path.empty() ? "" : ", or has lost its mask", file.path));
}

}  // namespace

RawDataset load_images(const Settings& settings, const DataRequest& request) {
  const DataUse use = request.use;
  if (use == DataUse::predict && settings.data.skip_unreadable > 0)
    settings.refuse("data.skip_unreadable",
                    "does not apply to predict, which answers for every input\nleave the damaged files out");
  RawDataset raw{{{.storage = DataDescription::image_files,
                   .crops_at_random = settings.data.resized_crop && use == DataUse::train,
                   .skips_allowed = settings.data.skip_unreadable},
                  SharedMemory::create(1)}};
  Dataset& dataset = raw.dataset;
  SplitImages images = settings.data.table.image_column ? read_manifests(settings, request, raw)
                       : settings.data.masks            ? find_images(settings, request)
                                                        : read_class_folders(settings, request, raw);
  if (use == DataUse::train && !settings.data.table.image_column)
    dataset.file_list = format_file_list(images, settings.data);
  ImageList& list = images.list;
  const bool has_masks = !list.files.empty() && !list.files.front().mask.path.empty();
  const ImageRule rule = choose_image_rule(settings, request, has_masks);
  dataset.description.encoding.image = rule;
  dataset.description.encoding.rules = request.rules();
  nn::DataLayout& layout = dataset.description.layout;
  layout.input = use == DataUse::predict ? request.trained_with.value().input.value()
                                         : nn::Shape{1, rule.size, rule.size, 3};
  layout.train_samples = images.train_samples;
  layout.val_samples = static_cast<int>(list.files.size()) - images.train_samples;
  if (has_masks) {
    check_validation_remains(list.files, layout.val_samples);
    describe_masks(settings, request, list.files, raw);
  }
  dataset.samples = make_image_catalog(list.files);
  dataset.notes = list.notes;
  dataset.properties[data_key::image_list_checksum] = list.checksum;
  dataset.name_of = [files = std::vector(list.files.begin() + layout.train_samples, list.files.end())](
                        int sample) { return files[sample].path; };
  if (!list.skipped.empty()) {
    dataset.notes.push_back(fmt::format(
        "left out {} that {} not {}, or in no class, such as {}", counted(std::ssize(list.skipped), "file"),
        list.skipped.size() == 1 ? "is" : "are", image_format_names(request.rules()), list.skipped.front()));
  }
  if (use == DataUse::train) {
    scan_images(settings, request, list.files, dataset);
  } else if (const std::optional<std::string> note = check_levels(list.files, rule)) {
    dataset.notes.push_back(*note);
  }
  check_validation_remains(list.files, layout.val_samples);
  return raw;
}

}  // namespace gputrain
