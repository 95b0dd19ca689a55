#include "runtime/kinds/pictures/image_dataset.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "runtime/data/data_properties.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/kinds/pictures/image_source.hpp"
#include "runtime/kinds/pictures/masks.hpp"

namespace gputrain {
namespace {

// Lists the folders as they are now, and splits their images.
SplitImages list_and_split(const DataJob& job, Dataset& dataset) {
  if (job.use != DataUse::predict)
    return job.options<PictureOptions>().masks ? pair_with_masks(job, dataset) : split_classes(job, dataset);
  ImageList list = list_images(job.inputs, job.rules());
  list.ledger.settle(job, dataset.notes);
  return {std::move(list)};
}

// Returns the images among `candidates` that the list lacks.
std::vector<std::string> find_added_images(const ImageList& list, std::vector<ImageFile> candidates,
                                           DataRules rules) {
  std::unordered_set<std::string_view> listed;
  for (const ImageFile& file : list.files) listed.insert(file.path);
  std::erase_if(candidates, [&](const ImageFile& file) { return listed.contains(file.path); });
  keep_images(candidates, rules);
  return transformed(candidates, &ImageFile::path);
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

// Returns the median part of a picture that the rule keeps, from a few pictures that are spread over the set.
double typical_visible_part(const ImageRule& rule, std::span<const ImageFile> files) {
  const std::size_t count = std::min<std::size_t>(files.size(), 15);
  std::vector<double> parts;
  for (std::size_t i = 0; i < count; ++i) {
    try {
      const Image image = read_image(files[i * files.size() / count].path, {.min_side = 32});
      const double stretch = 1.0 * image.width * rule.size.h / image.height / rule.size.w;
      parts.push_back(rule.crop_fraction * rule.crop_fraction * std::min(stretch, 1 / stretch));
    } catch (const InputError&) {
      // The file is reported or skipped when it is read as a sample.
    }
  }
  std::ranges::sort(parts);
  return parts.empty() ? 1 : parts[parts.size() / 2];
}

// In a new run, the shapes of `files` may overrule a crop that the config does not ask for.
ImageRule choose_image_rule(const DataJob& job, std::span<const ImageFile> files, Dataset& dataset) {
  const std::optional<ImageRule> trained = image_rule_of(job.trained_schema());
  if (job.use == DataUse::predict && !trained) {
    // A model that learned from arrays gets pictures that just cover its input.
    const nn::DataLayout& layout = job.trained_with.value().layout;
    return {
        .size = {layout.input.h, layout.input.w}, .crop_fraction = 1, .squashes = layout.output.is_spatial()};
  }
  const ImageRule& stated = job.options<PictureOptions>().rule;
  ImageRule rule = job.use == DataUse::train ? stated : trained.value_or(stated);
  if (trained) rule.levels = trained->levels;
  const bool states_mode = job.states("data.crop_mode") && !rule.squashes;
  const bool states_fraction = job.states("data.crop_fraction");
  if (dataset.has_masks && job.starts_a_run() && (states_mode || (states_fraction && rule.crop_fraction < 1)))
    job.refuse(states_mode ? "data.crop_mode" : "data.crop_fraction",
               "would crop the pictures, and a model that learns masks sees all of each\nremove it");
  const bool is_open = job.starts_a_run() && !rule.squashes && !states_mode && !states_fraction &&
                       !job.states("data.crop_offset");
  if (dataset.has_masks || (is_open && typical_visible_part(rule, files) < 1.0 / 3)) {
    rule.crop_fraction = 1;
    rule.squashes = true;
    if (!stated.squashes)
      dataset.description.fitted_keys = {{"data.crop_mode", "squash"}, {"data.crop_fraction", "1"}};
    if (!dataset.has_masks)
      dataset.notes.emplace_back(
          "the pictures are squashed whole, since a centre crop would hide most of each");
  }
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
