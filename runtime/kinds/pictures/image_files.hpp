// Finds the image files in a folder, without decoding them. Unusable folders throw InputError.
#pragma once

#include "runtime/data/folders.hpp"
#include "runtime/data/ledger.hpp"
#include "runtime/kinds/pictures/options.hpp"

namespace gputrain {

struct ImageFile {
  std::string path;
  int label = 0;
  bool is_thumbnail = false;  // True if it lies in a folder of thumbnails, and so is no sample.

  // probe_files sets these.
  FileStamp stamp;
  std::uint32_t digest = 0;  // A checksum of some blocks of the file.
  bool is_image = false, may_be_deep = false, is_surely_complete = false;
  // True if the file is gone or unreadable. It keeps its place among the samples, with an ignored label.
  bool is_left_out = false;
  // At most one of these two takes the place of the label.
  std::string target;  // The bytes of a manifest's values.
  struct Mask {
    std::string path;
    FileStamp stamp;
    std::uint32_t digest = 0;
    nn::Extent size{0, 0};
  } mask;
};

struct ImageList {
  std::vector<std::string> class_names;
  std::vector<ImageFile> files;
  Ledger ledger;
  std::string checksum;  // A checksum of the labels, file names, sizes and digests.
};

// Appends what files_under finds.
void collect_files(const fs::path& path, int label, DataRules rules, std::vector<ImageFile>& files,
                   std::set<fs::path> ancestors = {});

// Inspects some blocks of each file, and of its mask. An empty, zeroed or unreadable file with an image's
// extension counts as an image, so that decoding later reports it.
void probe_files(std::span<ImageFile> files, DataRules rules);

// Removes the files that are not images, and returns them.
std::vector<ImageFile> keep_images(std::vector<ImageFile>& files, DataRules rules);

// The omission of files that are no images, or that have no class.
Omission stray_files(DataRules rules);

// Enters the result of keep_images in the ledger. `class_names` has a name for each label, or is empty.
void record_images(const std::vector<ImageFile>& kept, const std::vector<ImageFile>& removed,
                   const std::vector<std::string>& class_names, DataRules rules, Ledger& ledger);

// Returns a hash for each probed file that only its copies share. It reads a whole file only if another has
// the same size and digest.
std::vector<std::uint64_t> hash_files(const std::vector<const ImageFile*>& files);

// Returns whether a file's name says that it is a picture of a format that gputrain does not read.
bool is_unread_picture(const fs::path& file);

// Returns whether a file is meant as a picture, even if it is damaged, missing or of an unread format.
bool is_picture(const fs::path& file);

// Returns the formats that count as images, as in "JPEG or PNG".
const char* image_format_names(DataRules rules);

// Returns a checksum of the files' labels, sizes and names. From version 3 on, it covers digests too.
std::string checksum_of(const std::vector<ImageFile>& files, DataRules rules);

// Lists unlabelled images. Each path is an image, or a folder that is searched recursively, apart from its
// subfolder `except`.
ImageList list_images(const std::vector<fs::path>& paths, DataRules rules, const fs::path& except = {});

}  // namespace gputrain
