#include "runtime/data/image_files.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/text.hpp"
#include "runtime/formats/foreign_files.hpp"

namespace gputrain {
namespace {

using Names = std::set<std::string>;

std::string extension_of(const fs::path& file) { return lowercase(file.extension().string()); }

bool is_clutter(const std::string& name, DataRules rules) {
  static const Names of_file_managers{"thumbs.db", "desktop.ini", "__macosx"};
  // These hold the thumbnails and the deleted files of network drives and of Windows.
  static const Names of_storage{"@eadir",     "@__thumb",   "@recycle",     "@recently-snapshot",
                                "#recycle",   "#snapshot",  "$recycle.bin", "system volume information",
                                "lost+found", "__pycache__"};
  return name.starts_with('.') || of_file_managers.contains(name) ||
         (rules != DataRules::original && of_storage.contains(name));
}

// A camera's raw file is a TIFF, but the picture that libtiff finds in it is only a preview.
bool is_camera_raw(const fs::path& file) {
  static const Names extensions{".dng", ".cr2", ".nef", ".nrw", ".arw",
                                ".sr2", ".pef", ".srw", ".3fr", ".erf"};
  return extensions.contains(extension_of(file));
}

void probe_file(ImageFile& file, DataRules rules) {
  static const Names original_extensions{".jpg", ".jpeg", ".png"};
  static const Names later_extensions{".webp", ".tif", ".tiff", ".bmp"};
  const bool reads_all = rules != DataRules::original;
  const FileDescriptor input(open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  file.stamp = FileStamp::of(input.get());
  std::string start(32, '\0');
  if (!input || read(input.get(), start.data(), start.size()) <= 0 || start.find_first_not_of('\0') >= 8) {
    const std::string extension = extension_of(file.path);
    file.is_image =
        original_extensions.contains(extension) || (reads_all && later_extensions.contains(extension));
    return;
  }
  const std::optional<ImageFormat> format = image_format_of(start);
  file.is_image = format == ImageFormat::jpeg || format == ImageFormat::png ||
                  (format && reads_all && !is_camera_raw(file.path));
  file.may_be_deep = may_be_deep(start);
  std::string end(8, '\0');
  file.is_surely_complete =
      file.is_image && pread(input.get(), end.data(), end.size(), file.stamp.size - std::ssize(end)) > 0 &&
      is_surely_complete(start, end, file.stamp.size);
}

}  // namespace

bool is_folder(const fs::path& path) {
  std::error_code broken_link;
  return fs::is_directory(path, broken_link);
}

std::set<fs::path> list_folder(const fs::path& folder, DataRules rules) {
  std::set<fs::path> entries;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!is_clutter(lowercase(entry.path().filename().string()), rules)) entries.insert(entry);
  }
  if (!error) return entries;
  refuse_foreign_file(folder);
  throw InputError(
      fmt::format("cannot list {}: {}\ncheck the path; in a config file it is relative to that file",
                  folder.string(), error.message()));
}

void collect_files(const fs::path& path, int label, DataRules rules, std::vector<ImageFile>& files,
                   std::set<fs::path> ancestors) {
  // Only a folder inside another is taken for thumbnails, since "thumbs" may also be a class.
  static const Names thumbnail_folders{"thumbnails", "thumbs", "_thumbs", "_thumbnails"};
  if (!is_folder(path)) return files.push_back({path, label});
  if (!ancestors.insert(fs::canonical(path)).second) return;
  for (const fs::path& entry : list_folder(path, rules)) {
    if (!is_folder(entry)) {
      files.push_back({entry, label});
    } else if (rules == DataRules::original ||
               !thumbnail_folders.contains(lowercase(entry.filename().string()))) {
      collect_files(entry, label, rules, files, ancestors);
    }
  }
}

void probe_files(std::span<ImageFile> files, DataRules rules) {
  // The threads mostly wait for the file system, so they may outnumber the cores.
  constexpr std::size_t max_threads = 16;
  nn::ThreadPool(static_cast<int>(std::min(files.size() + 1, max_threads)))
      .for_each(files.size(), [&](std::size_t i) { probe_file(files[i], rules); })
      .get();
}

std::vector<std::string> keep_images(std::vector<ImageFile>& files, DataRules rules) {
  probe_files(files, rules);
  std::vector<std::string> others;
  for (const ImageFile& file : files) {
    if (!file.is_image) others.push_back(file.path);
  }
  std::erase_if(files, [](const ImageFile& file) { return !file.is_image; });
  return others;
}

bool is_unread_picture(const fs::path& file) {
  static const Names extensions{".gif", ".heic", ".heif", ".avif", ".jxl",  ".jp2", ".svg",
                                ".psd", ".ppm",  ".pgm",  ".tga",  ".exr",  ".dcm", ".cr3",
                                ".raf", ".orf",  ".rw2",  ".jpg",  ".jpeg", ".png"};
  return extensions.contains(extension_of(file)) || is_camera_raw(file);
}

bool is_picture(const fs::path& file) {
  ImageFile probed{file};
  // Probing would take the first bytes out of a pipe.
  if (std::error_code missing; !fs::is_fifo(file, missing)) probe_file(probed, DataRules::current);
  return probed.is_image || is_unread_picture(file);
}

const char* image_format_names(DataRules rules) {
  return rules == DataRules::original ? "JPEG or PNG" : "JPEG, PNG, WebP, TIFF or BMP";
}

}  // namespace gputrain
