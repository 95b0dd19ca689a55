// The list of images that a run stores. With it, a resume has the same samples in the same places and splits,
// even after a few files were repaired, removed or added, and an evaluation can tell that its files are the
// same.
#pragma once

#include "runtime/data/split.hpp"
#include "runtime/kinds/pictures/image_files.hpp"

namespace gputrain {

// The training images, followed by the validation images.
struct SplitImages {
  ImageList list;
  int train_samples = 0;
};

// Describes probed files for split_rows. `val` is null unless the data has a validation set of its own. Both
// lists must outlive the result.
RowsToSplit images_to_split(const std::vector<ImageFile>& train, const std::vector<ImageFile>* val);

// The text has the list's checksum, and then a line for each file: its split, label, size, digest and quoted
// path within data.path. A mask follows its picture, with the word "mask", and its size, digest and path
// within data.masks. The size of a file that is gone is -1. Rules before version 3 have no digests.
std::string format_file_list(const SplitImages& images, const PictureOptions& options, DataRules rules);

// Returns the files of a stored list as they were then, or nothing if the text is no such list.
std::optional<SplitImages> parse_file_list(const std::string& text, const PictureOptions& options,
                                           const DataSchema& schema);

// The paths of the pictures and masks that differ from a stored list.
struct FileChanges {
  std::vector<std::string> rewritten, gone, added;
  // The number of files that were replaced or removed since the list was stored.
  std::size_t changed_count = 0;
  std::string example;  // One of those that are counted.

  void add_notes(std::vector<std::string>& notes) const;
  // Returns an error if too much has changed. A resume allows 10 changes or 1% of `files`, whichever is more.
  // An evaluation allows only additions.
  std::optional<InputError> refusal(const DataJob& job, std::size_t files) const;
};

// Compares probed files with those that the list has in the same places, and marks those that are gone.
FileChanges find_changes(std::span<const ImageFile> stored, std::span<ImageFile> files, DataRules rules);

}  // namespace gputrain
