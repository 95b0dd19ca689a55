#include "runtime/data/image_dataset.hpp"

#include <fmt/format.h>

#include <utility>

#include "runtime/base/text.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/data/file_list.hpp"
#include "runtime/data/image_pairs.hpp"
#include "runtime/data/image_rule.hpp"
#include "runtime/data/image_scan.hpp"
#include "runtime/data/image_source.hpp"
#include "runtime/data/masks.hpp"
#include "runtime/data/split.hpp"
#include "runtime/data/targets.hpp"

namespace gputrain {
namespace {

// Lists the folders as they are now, and splits their images.
SplitImages list_and_split(const Settings& settings, const DataRequest& request, Dataset& dataset) {
  const DataUse use = request.use;
  const DataRules rules = request.rules();
  if (use == DataUse::predict) {
    ImageList list = list_images(settings.data.pictures, rules);
    list.ledger.settle(settings, rules, dataset.notes);
    return {std::move(list)};
  }
  if (settings.data.masks) return pair_with_masks(settings, request, dataset);
  const std::string folder = settings.data.path.string();
  const ImageRoots roots = find_image_roots(folder, rules);
  if (!roots.unused.empty() && use == DataUse::evaluate_all && !roots.val)
    throw InputError(fmt::format("{} has {} and {}, but no val\nname the one to score", folder,
                                 roots.train.filename().string(), listed(roots.unused, "and")));
  const std::optional<std::string>& ignored = settings.data.ignore_label;
  std::vector<std::string> classes =
      use == DataUse::train ? std::vector<std::string>() : request.trained_encoding().class_names;
  if (use != DataUse::train && classes.empty())
    classes = numbered_classes(roots.train, request.trained_with.value().output.value().c);
  ImageList train = list_classes(roots.train, classes, ignored, rules);
  ImageList val = roots.val ? list_classes(*roots.val, train.class_names, ignored, rules) : ImageList{};
  if (use == DataUse::train) record_unused_folders(folder, roots, train);
  for (const ImageList* part : {&train, &val}) {
    if (part == &train && roots.val && use != DataUse::train) continue;
    part->ledger.settle(settings, rules, dataset.notes);
    dataset.notes.insert(dataset.notes.end(), part->notes.begin(), part->notes.end());
  }
  if (ignored && request.starts_a_run() && !train.has_ignored_class && !val.has_ignored_class)
    dataset.notes.push_back(note_on_absent_label(settings, train.class_names, "no folder is called"));
  const Split split =
      split_rows(settings, request,
                 {.count = std::ssize(train.files),
                  .val_count = roots.val ? std::optional(std::ssize(val.files)) : std::nullopt,
                  .hash = [&] { return hash_images(train.files, val.files); },
                  .class_of = [&](int row) { return train.files[row].label; },
                  .is_val_the_training_set = roots.val && is_same_file(roots.train, *roots.val)},
                 dataset);
  ImageList all{.class_names = train.class_names, .checksum = train.checksum + val.checksum};
  all.files.reserve(split.train.size() + split.val.size());
  for (const int row : split.train) all.files.push_back(std::move(train.files[row]));
  for (const int row : split.val) all.files.push_back(std::move((roots.val ? val : train).files[row]));
  return {std::move(all), static_cast<int>(split.train.size())};
}

// Returns the images of the run's stored list, if it has one.
SplitImages find_images(const Settings& settings, const DataRequest& request, Dataset& dataset) {
  const DataSettings& data = settings.data;
  const Encoding& encoding = request.trained_encoding();
  const std::optional<SplitImages> stored = parse_file_list(request.file_list, data, encoding);
  if (!stored) return list_and_split(settings, request, dataset);
  const int skipped = request.use == DataUse::train ? 0 : stored->train_samples;
  const std::span<const ImageFile> listed = std::span(stored->list.files).subspan(skipped);
  SplitImages images{
      {stored->list.class_names, {listed.begin(), listed.end()}, Ledger(), stored->list.checksum},
      stored->train_samples - skipped};
  probe_files(images.list.files, encoding.rules);
  FileChanges changes = find_changes(listed, images.list.files, encoding.rules);
  changes.added = find_added_images(
      stored->list, data.masks ? pictures_for_masks(data) : files_in_classes(data.path, encoding),
      encoding.rules);
  const std::optional<InputError> refusal = changes.refusal(request, listed.size());
  if (!refusal) {
    changes.add_notes(dataset.notes);
    return images;
  }
  // The same files under other folder names have the same checksum.
  try {
    images = list_and_split(settings, request, dataset);
    if (images.list.checksum == stored->list.checksum) return images;
  } catch (const InputError&) {
    // The change is the cause of this error too.
  }
  throw InputError(*refusal);
}

SplitImages read_class_folders(const Settings& settings, const DataRequest& request, RawDataset& raw) {
  if (settings.train.objective.targets != nn::TargetKind::classes && request.use != DataUse::predict)
    settings.refuse(
        "train.loss",
        "must be cross_entropy for folders of classes\nremove it, or list the pictures in a manifest");
  SplitImages images = find_images(settings, request, raw.dataset);
  const ImageList& list = images.list;
  raw.dataset.description.encoding.class_names = list.class_names;
  raw.dataset.description.layout.output = nn::vector_shape(static_cast<int>(list.class_names.size()));
  raw.class_totals.resize(list.class_names.size());
  for (int sample = 0; sample < images.train_samples; ++sample) ++raw.class_totals[list.files[sample].label];
  return images;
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
                       : settings.data.masks            ? find_images(settings, request, dataset)
                                                        : read_class_folders(settings, request, raw);
  if (use == DataUse::train) {
    check_enough_to_train(settings, images.train_samples);
    dataset.file_list = format_file_list(images, settings.data, request.rules());
  }
  ImageList& list = images.list;
  const bool has_masks = !list.files.empty() && !list.files.front().mask.path.empty();
  const ImageRule rule = choose_image_rule(settings, request, list.files);
  dataset.description.encoding.image = rule;
  dataset.description.encoding.rules = request.rules();
  nn::DataLayout& layout = dataset.description.layout;
  layout.input = use == DataUse::predict ? request.trained_with.value().input.value()
                                         : nn::Shape{1, rule.size.h, rule.size.w, 3};
  layout.train_samples = images.train_samples;
  layout.val_samples = static_cast<int>(list.files.size()) - images.train_samples;
  if (has_masks) {
    check_validation_remains(list.files, layout.val_samples);
    describe_masks(settings, request, list.files, raw);
  }
  dataset.samples = make_image_catalog(list.files);

  dataset.properties[data_key::image_list_checksum] = list.checksum;
  dataset.name_of = [files = std::vector(list.files.begin() + layout.train_samples, list.files.end())](
                        int sample) { return files[sample].path; };
  if (use == DataUse::train) {
    scan_images(settings, request, list.files, dataset);
  } else if (const std::optional<std::string> problem = check_levels(list.files, rule)) {
    if (request.rules() >= DataRules::version_3) throw InputError(*problem + "\nrescale them to that range");
    dataset.notes.push_back(*problem + "; rescale them");
  }
  check_validation_remains(list.files, layout.val_samples);
  return raw;
}

}  // namespace gputrain
