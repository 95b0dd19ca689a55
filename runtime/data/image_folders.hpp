// Finds the pictures in users' folders. All refusals are InputErrors.
#pragma once

#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

struct ImageList {
  std::vector<std::string> class_names;
  std::vector<std::string> files;
  std::vector<int> labels;
  std::vector<std::string> passed_over;  // neither hidden nor pictures, or in no class
  std::vector<std::string> maybe_cut;    // those of `files` that do not end as pictures do
  std::string checksum;                  // of the labels, and the files' names and sizes
};

struct ImageRoots {
  fs::path train;
  std::optional<fs::path> val;
  std::vector<std::string> unused;  // folders beside those
};

// The folder's train/ and val/, or itself.
ImageRoots find_image_roots(const fs::path& folder);

// Each folder in `root` is a class. If `classes` are given, they must have those names.
ImageList list_classes(const fs::path& root, const std::vector<std::string>& classes);

// Files, and all that folders hold.
ImageList list_images(const std::vector<fs::path>& paths);

}  // namespace gputrain
