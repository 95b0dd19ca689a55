#include "runtime/kinds/pictures/image_dataset.hpp"

#include <fmt/format.h>

#include <utility>

#include "runtime/base/text.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/data/split.hpp"
#include "runtime/kinds/arrays/targets.hpp"
#include "runtime/kinds/pictures/file_list.hpp"
#include "runtime/kinds/pictures/image_rule.hpp"
#include "runtime/kinds/pictures/image_source.hpp"
#include "runtime/kinds/pictures/masks.hpp"

namespace gputrain {
namespace {

// Lists the folders as they are now, and splits their images.
SplitImages list_and_split(const DataJob& job, Dataset& dataset) {
  const auto& options = job.options<PictureOptions>();
  const DataRules rules = job.rules();
  if (job.use == DataUse::predict) {
    ImageList list = list_images(job.inputs, rules);
    list.ledger.settle(job, dataset.notes);
    return {std::move(list)};
  }
  if (options.masks) return pair_with_masks(job, dataset);
  const std::string folder = options.path.string();
  const ImageRoots roots = find_image_roots(folder, rules);
  if (!roots.unused.empty() && job.use == DataUse::evaluate_all && !roots.val)
    throw InputError(fmt::format("{} has {} and {}, but no val\nname the one to score", folder,
                                 roots.train.filename().string(), listed(roots.unused, "and")));
  const std::optional<std::string>& ignored = job.data.ignore_label;
  std::vector<std::string> classes =
      job.use == DataUse::train ? std::vector<std::string>() : job.trained_schema().class_names;
  if (job.use != DataUse::train && classes.empty())
    classes = numbered_classes(roots.train, job.trained_with.value().layout.output.c);
  ImageList train = list_classes(roots.train, classes, ignored, rules);
  ImageList val = roots.val ? list_classes(*roots.val, train.class_names, ignored, rules) : ImageList{};
  if (job.use == DataUse::train) record_unused_folders(folder, roots, train);
  for (const ImageList* part : {&train, &val}) {
    if (part == &train && roots.val && job.use != DataUse::train) continue;
    part->ledger.settle(job, dataset.notes);
    dataset.notes.insert(dataset.notes.end(), part->notes.begin(), part->notes.end());
  }
  if (ignored && job.starts_a_run() && !train.has_ignored_class && !val.has_ignored_class)
    dataset.notes.push_back(note_on_absent_label(job, train.class_names, "no folder is called"));
  RowsToSplit rows = images_to_split(train.files, roots.val ? &val.files : nullptr);
  rows.class_of = [&](int row) { return train.files[row].label; };
  rows.is_val_the_training_set = roots.val && is_same_file(roots.train, *roots.val);
  const Split split = split_rows(job, rows, dataset);
  ImageList all{.class_names = train.class_names, .checksum = train.checksum + val.checksum};
  all.files.reserve(split.train.size() + split.val.size());
  for (const int row : split.train) all.files.push_back(std::move(train.files[row]));
  for (const int row : split.val) all.files.push_back(std::move((roots.val ? val : train).files[row]));
  return {std::move(all), static_cast<int>(split.train.size())};
}

// Returns the images of the run's stored list, if it has one.
SplitImages find_images(const DataJob& job, Dataset& dataset) {
  const auto& options = job.options<PictureOptions>();
  const DataSchema schema = job.trained_schema();
  const std::optional<SplitImages> stored = parse_file_list(job.file_list, options, schema);
  if (!stored) return list_and_split(job, dataset);
  const int skipped = job.use == DataUse::train ? 0 : stored->train_samples;
  const std::span<const ImageFile> listed = std::span(stored->list.files).subspan(skipped);
  SplitImages images{
      {stored->list.class_names, {listed.begin(), listed.end()}, Ledger(), stored->list.checksum},
      stored->train_samples - skipped};
  probe_files(images.list.files, schema.rules);
  FileChanges changes = find_changes(listed, images.list.files, schema.rules);
  changes.added = find_added_images(
      stored->list, options.masks ? pictures_for_masks(options) : files_in_classes(options.path, schema),
      schema.rules);
  const std::optional<InputError> refusal = changes.refusal(job, listed.size());
  if (!refusal) {
    changes.add_notes(dataset.notes);
    return images;
  }
  // The same files under other folder names have the same checksum.
  try {
    images = list_and_split(job, dataset);
    if (images.list.checksum == stored->list.checksum) return images;
  } catch (const InputError&) {
    // The change is the cause of this error too.
  }
  throw InputError(*refusal);
}

SplitImages read_class_folders(const DataJob& job, Dataset& dataset) {
  if (job.targets != nn::TargetKind::classes && job.use != DataUse::predict)
    job.refuse("train.loss",
               "must be cross_entropy for folders of classes\nremove it, or list the pictures in a manifest");
  SplitImages images = find_images(job, dataset);
  const ImageList& list = images.list;
  dataset.description.schema.class_names = list.class_names;
  dataset.description.layout.output = nn::vector_shape(static_cast<int>(list.class_names.size()));
  dataset.class_totals.resize(list.class_names.size());
  for (int sample = 0; sample < images.train_samples; ++sample)
    ++dataset.class_totals[list.files[sample].label];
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

Dataset load_images(const DataJob& job) {
  if (job.use == DataUse::predict && job.data.skip_unreadable > 0)
    job.refuse("data.skip_unreadable",
               "does not apply to predict, which answers for every input\nleave the damaged files out");
  const auto& options = job.options<PictureOptions>();
  Dataset dataset{{.storage = DataDescription::files,
                   .sample_noun = "picture",
                   .skips_allowed = job.data.skip_unreadable}};
  dataset.description.reader_state["resized_crop"] = options.resized_crop && job.use == DataUse::train;
  SplitImages images = options.manifest ? read_manifests(job, dataset)
                       : options.masks  ? find_images(job, dataset)
                                        : read_class_folders(job, dataset);
  if (job.use == DataUse::train) {
    check_enough_to_train(job, images.train_samples);
    dataset.file_list = format_file_list(images, options, job.rules());
  }
  ImageList& list = images.list;
  dataset.has_masks = !list.files.empty() && !list.files.front().mask.path.empty();
  const ImageRule rule = choose_image_rule(job, list.files, dataset);
  dataset.description.schema.state["resize"] = rule;
  dataset.description.schema.rules = job.rules();
  nn::DataLayout& layout = dataset.description.layout;
  layout.input = job.use == DataUse::predict ? job.trained_with.value().layout.input
                                             : nn::Shape{1, rule.size.h, rule.size.w, 3};
  layout.train_samples = images.train_samples;
  layout.val_samples = static_cast<int>(list.files.size()) - images.train_samples;
  if (dataset.has_masks) {
    check_validation_remains(list.files, layout.val_samples);
    describe_masks(job, list.files, dataset);
  }
  dataset.samples = make_image_catalog(list.files);

  dataset.properties[data_key::image_list_checksum] = list.checksum;
  dataset.name_of = [files = std::vector(list.files.begin() + layout.train_samples, list.files.end())](
                        int sample) { return files[sample].path; };
  dataset.caption_of = [](const std::string& name) { return fs::path(name).filename().string(); };
  if (job.use == DataUse::train) {
    scan_images(job, list.files, dataset);
    use_augmentation(job, options.pixel_augment, dataset.description);
  } else if (const std::optional<std::string> problem = check_levels(list.files, rule)) {
    if (job.rules() >= DataRules::version_3) throw InputError(*problem + "\nrescale them to that range");
    dataset.notes.push_back(*problem + "; rescale them");
  }
  check_validation_remains(list.files, layout.val_samples);
  return dataset;
}

}  // namespace gputrain
