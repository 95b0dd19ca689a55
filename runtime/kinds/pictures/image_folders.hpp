// Works out what the folders of an image data set mean: which are splits, and which are classes. Unusable
// folders throw InputError.
#pragma once

#include "runtime/kinds/pictures/image_files.hpp"

namespace gputrain {

struct ImageList {
  std::vector<std::string> class_names;
  std::vector<ImageFile> files;
  Ledger ledger;
  std::string checksum;  // A checksum of the labels, file names, sizes and digests.
  std::vector<std::string> notes;
  bool has_ignored_class = false;
};

enum class SplitKind { train, val, test, none };

// Recognises names such as "training", "seg_train", "val2017" and "Test Set".
SplitKind split_kind_of(const fs::path& folder);

// ImageRoots names the folders that hold one subfolder for each class.
struct ImageRoots {
  fs::path train;
  std::optional<fs::path> val;
  std::vector<std::string> unused;  // The names of other folders beside `train` and `val`.
};

// Returns the folder's subfolders for training and validation, such as train/ and val/. If it has none, the
// folder itself is the training root.
ImageRoots find_image_roots(const fs::path& folder, DataRules rules);

// Lists the images under `root`, where each subfolder but `ignored` is a class. If `classes` is not empty,
// every subfolder with images must be named in it, and it sets the order of the labels.
ImageList list_classes(const fs::path& root, const std::vector<std::string>& classes,
                       const std::optional<std::string>& ignored, DataRules rules);

// Enters the pictures of `folder` that lie outside its `roots` in the training set's ledger.
void record_unused_folders(const fs::path& folder, const ImageRoots& roots, ImageList& train);

// Returns the classes of a model that has `count` outputs without names, as the folders under `root` number
// them. Returns none if the folders are simply to be taken in the order of their names.
std::vector<std::string> numbered_classes(const fs::path& root, int count);

// Lists the files in the class folders of `folder`, without opening them.
std::vector<ImageFile> files_in_classes(const fs::path& folder, const DataSchema& schema);

// Returns a checksum of the files' labels, sizes and names. From version 3 on, it covers digests too.
std::string checksum_of(const std::vector<ImageFile>& files, DataRules rules);

// Lists unlabelled images. Each path is an image, or a folder that is searched recursively, apart from its
// subfolder `except`.
ImageList list_images(const std::vector<fs::path>& paths, DataRules rules, const fs::path& except = {});

}  // namespace gputrain
