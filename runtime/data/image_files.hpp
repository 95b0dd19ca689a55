// Finds the image files in a folder, without decoding them. Unusable folders throw InputError.
#pragma once

#include <set>
#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/config/encoding.hpp"

namespace gputrain {

struct ImageFile {
  std::string path;
  int label = 0;
  // These are set by probe_files.
  FileStamp stamp;
  bool is_image = false, may_be_deep = false, is_surely_complete = false;
  // True if the file is gone or unreadable. It keeps its place among the samples, with an ignored label.
  bool is_left_out = false;
  // At most one of these two takes the place of the label.
  std::string target;  // The bytes of a manifest's values.
  struct Mask {
    std::string path;
    FileStamp stamp;
    nn::Extent size{0, 0};
  } mask;
};

bool is_folder(const fs::path& path);

// Returns a folder's entries in sorted order, without hidden ones and those that file managers create.
std::set<fs::path> list_folder(const fs::path& folder, DataRules rules);

// Appends `path` if it is a file, and otherwise every file under it. `ancestors` holds the folders above it,
// so that a symbolic link to one of them is not followed for ever.
void collect_files(const fs::path& path, int label, DataRules rules, std::vector<ImageFile>& files,
                   std::set<fs::path> ancestors = {});

// Inspects each file's first and last bytes. An empty, zeroed or unreadable file with an image's extension
// counts as an image, so that decoding later reports it.
void probe_files(std::span<ImageFile> files, DataRules rules);

// Removes the files that are not images, and returns their paths.
std::vector<std::string> keep_images(std::vector<ImageFile>& files, DataRules rules);

// Returns whether a file's name says that it is a picture of a format that gputrain does not read.
bool is_unread_picture(const fs::path& file);

// Returns whether a file is meant as a picture, even if it is damaged, missing or of an unread format.
bool is_picture(const fs::path& file);

// Returns the formats that count as images, as in "JPEG or PNG".
const char* image_format_names(DataRules rules);

}  // namespace gputrain
