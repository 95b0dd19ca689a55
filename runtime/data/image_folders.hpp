// Finds the images in the user's folders, and labels them by folder. Unusable folders throw InputError.
#pragma once

#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

struct ImageList {
  std::vector<std::string> class_names;
  std::vector<std::string> files;
  std::vector<int> labels;  // The class index of each file.
  // Visible files that are not images, or are outside any class folder.
  std::vector<std::string> skipped;
  std::vector<std::string> maybe_truncated;  // The entries of `files` that lack an end marker.
  std::string checksum;                      // A checksum of the labels, file names and file sizes.
};

// ImageRoots names the folders that hold one subfolder for each class.
struct ImageRoots {
  fs::path train;
  std::optional<fs::path> val;
  std::vector<std::string> unused;  // The names of other folders beside `train` and `val`.
};

// Returns the folder's train/ and val/ subfolders. If there is no train/, the folder itself is the training
// root.
ImageRoots find_image_roots(const fs::path& folder);

// Lists the images under `root`, where each subfolder is a class. If `classes` is not empty, every subfolder
// with images must be named in it, and it sets the order of the labels.
ImageList list_classes(const fs::path& root, const std::vector<std::string>& classes);

// Lists unlabelled images. Each path is an image, or a folder that is searched recursively.
ImageList list_images(const std::vector<fs::path>& paths);

}  // namespace gputrain
