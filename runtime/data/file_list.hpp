// The list of images that a run stores. With it, a resume has the same samples in the same places and splits,
// even after a few files were repaired, removed or added.
#pragma once

#include <functional>

#include "runtime/config/settings_types.hpp"
#include "runtime/data/image_folders.hpp"

namespace gputrain {

// The training images, followed by the validation images.
struct SplitImages {
  ImageList list;
  int train_samples = 0;
};

// The text has the list's checksum, and then a line for each file: its split, label, size and quoted path
// within data.path. A mask follows its picture, with the word "mask", its size and its path within
// data.masks. The size of a file that is gone is -1.
std::string format_file_list(const SplitImages& images, const DataSettings& data);

// Returns how many files may have changed when a run resumes.
inline std::size_t most_changed_files(std::size_t files) { return std::max<std::size_t>(10, files / 100); }

struct RestoredImages {
  SplitImages images;
  // Set if so many files have changed that `images` no longer describes the folder. It says which.
  std::optional<std::string> too_many_changes;
};

// Reads a stored list, and compares it with the folders as they are now. `list_files` gives the files that
// would be samples if they are images. Returns nothing if the text is no such list.
std::optional<RestoredImages> restore_file_list(const std::string& text, const DataSettings& data,
                                                const Encoding& encoding,
                                                const std::function<std::vector<ImageFile>()>& list_files);

}  // namespace gputrain
