// Works out what the folders of an image data set mean: which are splits, and which are classes.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <regex>
#include <unordered_map>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/formats/foreign_files.hpp"
#include "runtime/formats/text_file.hpp"
#include "runtime/kinds/arrays/targets.hpp"
#include "runtime/kinds/pictures/image_dataset.hpp"

namespace gputrain {
namespace {

std::string name_of(const fs::path& folder) { return folder.filename().string(); }

std::vector<fs::path> list_subfolders(const fs::path& folder, DataRules rules) {
  std::vector<fs::path> folders;
  std::ranges::copy_if(list_folder(folder, rules), std::back_inserter(folders), is_folder);
  return folders;
}

std::set<std::string> subfolder_names(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::path& inner : list_subfolders(folder, DataRules::current))
    names.insert(composed(name_of(inner)));
  return names;
}

bool holds_images(const fs::path& folder) {
  std::vector<ImageFile> files;
  collect_files(folder, 0, DataRules::current, files);
  keep_images(files, DataRules::current);
  return !files.empty();
}

// A folder whose name only mentions training, like "freight_train", may be a class. It is a split if it holds
// folders, and if every folder of pictures beside it has a split's name too, or one has the same classes.
std::optional<fs::path> find_training_split(const std::vector<fs::path>& folders) {
  std::vector<fs::path> found;
  for (const fs::path& folder : folders) {
    if (split_kind_of(folder) != SplitKind::train) continue;
    const std::set<std::string> classes = subfolder_names(folder);
    const auto is_split = [](const fs::path& other) { return split_kind_of(other) != SplitKind::none; };
    const auto is_parallel = [&](const fs::path& other) {
      return other != folder && is_split(other) && subfolder_names(other) == classes;
    };
    if (classes.empty()) continue;
    const auto may_be_class = [&](const fs::path& other) { return !is_split(other) && holds_images(other); };
    if (std::ranges::any_of(folders, is_parallel) || std::ranges::none_of(folders, may_be_class)) {
      found.push_back(folder);
    } else if (lowercase(name_of(folder)) == "training") {
      throw InputError(
          fmt::format("{} could be the training split, or a class like {} beside it\nrename it to train if "
                      "it is the split, or to anything else if it is a class",
                      folder.string(), name_of(*std::ranges::find_if(folders, may_be_class))));
    }
  }
  if (found.size() > 1)
    throw InputError(fmt::format(
        "both {} and {} look like the training split\nname one of them as data.path, or rename it to train",
        found[0].string(), found[1].string()));
  return found.empty() ? std::nullopt : std::optional(found.front());
}

// Until assign_labels has run, a file's label is the index of its folder.
std::set<int> folders_with_images(const ImageList& list) {
  std::set<int> folders;
  for (const ImageFile& file : list.files) folders.insert(file.label);
  return folders;
}

// Refuses folders that are plainly something other than classes.
void check_folders_are_classes(const fs::path& root, const ImageList& list,
                               const std::vector<fs::path>& folders) {
  const auto names =
      transformed(folders_with_images(list), [&](int folder) { return name_of(folders[folder]); });
  // Classes such as valid and not_valid have the same word, and splits each have another.
  std::set<SplitKind> kinds;
  for (const std::string& name : names) kinds.insert(split_kind_of(name));
  if (kinds.size() > 1 && !kinds.contains(SplitKind::none))
    throw InputError(
        fmt::format("{} holds {}, which are splits and not classes\nput a folder for each class in train/ "
                    "and val/, or name one split as data.path; if they are classes, rename them",
                    root.string(), listed_briefly(names)));

  static const std::regex picture_name("image|img|photo|picture|frame|input|rgb|^orig|^raw|^scan",
                                       std::regex::icase);
  static const std::regex mask_name("mask|label|annot|^anns?$|seg|truth|trimap|target|(^|[^a-z])gt",
                                    std::regex::icase);
  std::vector<std::string> pictures;
  std::vector<std::string> masks;
  for (const std::string& name : names) {
    if (std::regex_search(name, mask_name)) {
      masks.push_back(name);
    } else if (std::regex_search(name, picture_name)) {
      pictures.push_back(name);
    }
  }
  // A data set of many classes can have both words in its names by chance.
  if (pictures.empty() || masks.empty() || 2 * (pictures.size() + masks.size()) < names.size()) return;
  throw InputError(
      fmt::format("{} holds {} beside {}, which look like pictures and their masks, not classes\nto learn "
                  "masks, name the two as data.path and data.masks; if they are classes, rename the folders",
                  root.string(), pictures.front(), masks.front()));
}

// Refuses a class that would vanish because none of its pictures can be read.
void check_no_class_vanishes(const ImageList& list, const std::vector<ImageFile>& removed,
                             const std::vector<fs::path>& folders) {
  const std::set<int> with_images = folders_with_images(list);
  for (const ImageFile& file : removed) {
    if (with_images.contains(file.label) || file.is_thumbnail || !is_unread_picture(file.path)) continue;
    refuse_foreign_file(file.path);
    throw InputError(fmt::format(
        "{} has only pictures that are not {}, such as {}\nconvert them, or remove the folder",
        folders[file.label].string(), image_format_names(DataRules::current), name_of(file.path)));
  }
}

// Converts the labels from folder indices to class indices. The classes are `classes` if any are given, and
// otherwise the folders that hold an image.
void assign_labels(ImageList& list, const std::vector<fs::path>& folders,
                   const std::vector<std::string>& classes, DataRules rules) {
  const auto class_of = [&](const fs::path& folder) {
    return rules == DataRules::original ? name_of(folder) : composed(name_of(folder));
  };
  const std::set<int> with_images = folders_with_images(list);
  std::set<std::string> found;
  for (const int index : with_images) {
    const fs::path& folder = folders[index];
    if (!is_utf8(name_of(folder)))
      throw InputError(fmt::format("the name of {} is not UTF-8\nrename it", folder.string()));
    found.insert(class_of(folder));
  }
  list.class_names = classes.empty() ? std::vector(found.begin(), found.end()) : classes;
  std::unordered_map<std::string, int> labels;
  for (int label = 0; label < std::ssize(list.class_names); ++label) {
    labels[list.class_names[label]] = label;
    labels.try_emplace(composed(list.class_names[label]), label);
  }
  std::vector<int> label_by_folder(folders.size());
  for (const int folder : with_images) {
    const std::string name = name_of(folders[folder]);
    const auto known = labels.find(labels.contains(name) ? name : composed(name));
    if (known == labels.end()) {
      throw InputError(
          fmt::format("{} is not one of the classes that the model is trained on\nrename it, perhaps to "
                      "'{}', or remove it",
                      folders[folder].string(), nearest(name, classes)));
    }
    label_by_folder[folder] = known->second;
  }
  for (ImageFile& file : list.files) file.label = label_by_folder[file.label];
}

// ImageRoots names the folders that hold one subfolder for each class.
struct ImageRoots {
  fs::path train;
  std::optional<fs::path> val;
  std::vector<std::string> unused;  // The names of other folders beside `train` and `val`.
};

// Returns the folder's subfolders for training and validation, such as train/ and val/. If it has none, the
// folder itself is the training root.
ImageRoots find_image_roots(const fs::path& folder, DataRules rules) {
  const std::vector<fs::path> folders = list_subfolders(folder, rules);
  const auto named = [&](const char* name) {
    const auto found =
        std::ranges::find(folders, name, [](const fs::path& path) { return lowercase(name_of(path)); });
    return found != folders.end() ? std::optional(*found) : std::nullopt;
  };
  // A folder called "train" that holds no folders is a class, as in a data set of vehicles.
  std::optional<fs::path> train = named("train");
  if (train && list_subfolders(*train, rules).empty()) train.reset();
  if (!train && rules != DataRules::original) train = find_training_split(folders);
  if (!train) return {folder};

  ImageRoots roots{*train};
  for (const char* name : {"val", "valid", "validation"}) {
    if (!roots.val) roots.val = named(name);
  }
  for (const fs::path& other : folders) {
    if (!roots.val && rules != DataRules::original && split_kind_of(other) == SplitKind::val)
      roots.val = other;
    if (other != roots.train && other != roots.val) roots.unused.push_back(name_of(other));
  }
  return roots;
}

struct ClassList : ImageList {
  std::vector<std::string> notes;
  bool has_ignored_class = false;
};

// Lists the images under `root`, where each subfolder but `ignored` is a class. If `classes` is not empty,
// every subfolder with images must be named in it, and it sets the order of the labels.
ClassList list_classes(const fs::path& root, const std::vector<std::string>& classes,
                       const std::optional<std::string>& ignored, DataRules rules) {
  ClassList list{{.ledger = Ledger(root)}};
  std::vector<fs::path> folders;
  for (const fs::path& entry : list_folder(root, rules)) {
    if (!is_folder(entry)) {
      list.ledger.leave_out(stray_files(rules), 1, is_picture(entry) ? 1 : 0, entry);
    } else if (ignored && composed(name_of(entry)) == composed(*ignored)) {
      list.notes.push_back(fmt::format("left out {}, as data.ignore_label says", entry.string()));
      list.has_ignored_class = true;
    } else {
      collect_files(entry, static_cast<int>(folders.size()), rules, list.files, {fs::canonical(root)});
      folders.push_back(entry);
    }
  }
  const std::vector<ImageFile> removed = keep_images(list.files, rules);
  record_images(list.files, removed, transformed(folders, name_of), rules, list.ledger);
  list.checksum = checksum_of(list.files, rules);
  if (rules != DataRules::original) {
    check_no_class_vanishes(list, removed, folders);
    if (classes.empty()) check_folders_are_classes(root, list, folders);
  }
  assign_labels(list, folders, classes, rules);
  if (list.files.empty() || list.class_names.size() < 2) {
    throw InputError(fmt::format(
        "{} has {} with {} pictures\nmake a folder in it for each class, such as cats/ and dogs/, or name "
        "the folder that has those",
        root.string(), list.files.empty() ? "no folder" : "only one folder", image_format_names(rules)));
  }
  if (!classes.empty()) return list;
  // If every class has the same subfolders, those may be the classes that the user means.
  const std::set<std::string> inner = subfolder_names(folders.front());
  if (inner.size() >= 2 &&
      std::ranges::all_of(folders, [&](const fs::path& folder) { return subfolder_names(folder) == inner; }))
    list.notes.push_back(fmt::format(
        "every class has the folders {}, which count as part of it; if they are the classes, name the outer "
        "folders train and val",
        listed_briefly({inner.begin(), inner.end()})));
  return list;
}

// A picture counts as a lost sample if a folder's name gives it a split or a class. Pictures in a folder for
// testing do not count, since they are meant to be left alone.
void record_unused_folders(const fs::path& folder, const ImageRoots& roots, ImageList& train) {
  if (roots.train == folder) return;
  const auto is_class = [&](const std::string& name) {
    return std::ranges::count(train.class_names, composed(name)) > 0;
  };
  for (const fs::path& entry : list_folder(folder, DataRules::current)) {
    if (!is_folder(entry) && is_picture(entry))
      train.ledger.leave_out(stray_files(DataRules::current), 1, 1, entry);
  }
  std::int64_t samples = 0;
  for (const std::string& name : roots.unused) {
    const SplitKind kind = split_kind_of(name);
    std::vector<ImageFile> files;
    if (kind != SplitKind::test) collect_files(folder / name, 0, DataRules::current, files);
    const auto may_be_sample = [&](const ImageFile& file) {
      const fs::path within = fs::path(file.path).lexically_relative(folder).parent_path();
      return (kind != SplitKind::none || std::ranges::any_of(within, is_class)) && is_picture(file.path);
    };
    samples += std::ranges::count_if(files, may_be_sample);
  }
  train.ledger.leave_out({"left out {example}", "folder", "move their labelled pictures into that folder"},
                         std::ssize(roots.unused), samples,
                         fmt::format("{} in {}, since {}/ holds the classes", listed_briefly(roots.unused),
                                     folder.string(), name_of(roots.train)));
}

// Returns the classes of a model that has `count` outputs without names, as the folders under `root` number
// them. Returns none if the folders are simply to be taken in the order of their names.
std::vector<std::string> numbered_classes(const fs::path& root, int count) {
  static const std::regex numbered(R"((\D*)(\d{1,9})(\D.*)?)");
  std::map<int, std::string> by_number;
  bool are_bare = true;
  for (const std::string& name : subfolder_names(root)) {
    std::smatch parts;
    if (!std::regex_match(name, parts, numbered) || !by_number.emplace(std::stoi(parts[2]), name).second)
      return {};
    are_bare &= parts[2] == name;
  }
  auto names = transformed(by_number, [](const auto& entry) { return entry.second; });
  if (are_bare && !names.empty() && by_number.rbegin()->first < count) {
    names.resize(count);
    for (int label = 0; label < count; ++label)
      names[label] = by_number.contains(label) ? by_number[label] : std::to_string(label);
    return names;
  }
  if (std::ranges::is_sorted(names)) return {};
  throw InputError(
      fmt::format("the model does not name its classes, and the folders of {} have one order as text and "
                  "another by their numbers\nname each folder by its class's number alone, counted from 0",
                  root.string()));
}

}  // namespace

SplitKind split_kind_of(const fs::path& folder) {
  static const std::regex pattern(
      R"((?:.*[^a-z])?(?:(train|training)|(val|valid|validation|validate|dev|eval|evaluation)|(test|testing|holdout))(?:set|data|images)?(?:[^a-z].*)?)");
  std::smatch parts;
  const std::string name = lowercase(name_of(folder));
  if (!std::regex_match(name, parts, pattern)) return SplitKind::none;
  return parts[1].matched ? SplitKind::train : parts[2].matched ? SplitKind::val : SplitKind::test;
}

SplitImages split_classes(const DataJob& job, Dataset& dataset) {
  const DataRules rules = job.rules();
  const std::string folder = job.options<PictureOptions>().path;
  const ImageRoots roots = find_image_roots(folder, rules);
  if (!roots.unused.empty() && job.use == DataUse::evaluate_all && !roots.val)
    throw InputError(fmt::format("{} has {} and {}, but no val\nname the one to score", folder,
                                 roots.train.filename().string(), listed(roots.unused, "and")));
  const std::optional<std::string>& ignored = job.data.ignore_label;
  std::vector<std::string> classes =
      job.use == DataUse::train ? std::vector<std::string>() : job.trained_schema().class_names;
  if (job.use != DataUse::train && classes.empty())
    classes = numbered_classes(roots.train, job.trained_with.value().layout.output.c);
  ClassList train = list_classes(roots.train, classes, ignored, rules);
  ClassList val = roots.val ? list_classes(*roots.val, train.class_names, ignored, rules) : ClassList{};
  if (job.use == DataUse::train) record_unused_folders(folder, roots, train);
  for (const ClassList* part : {&train, &val}) {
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

std::vector<ImageFile> files_in_classes(const fs::path& folder, const DataSchema& schema) {
  const ImageRoots roots = find_image_roots(folder, schema.rules);
  std::vector<ImageFile> files;
  for (const std::optional<fs::path>& root : {std::optional(roots.train), roots.val}) {
    for (const fs::path& entry : root ? list_folder(*root, schema.rules) : std::set<fs::path>()) {
      const bool is_ignored =
          schema.ignore_label && composed(name_of(entry)) == composed(*schema.ignore_label);
      if (is_folder(entry) && !is_ignored)
        collect_files(entry, 0, schema.rules, files, {fs::canonical(*root)});
    }
  }
  return files;
}

}  // namespace gputrain
