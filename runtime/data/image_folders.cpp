#include "runtime/data/image_folders.hpp"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"
#include "runtime/formats/image.hpp"

namespace gputrain {
namespace {

// Returns a folder's entries in sorted order, without hidden files and those that file managers create.
std::set<fs::path> list_folder(const fs::path& folder) {
  std::set<fs::path> entries;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = lowercase(entry.path().filename().string());
    if (!name.starts_with('.') && name != "thumbs.db" && name != "desktop.ini" && name != "__macosx")
      entries.insert(entry);
  }
  if (error)
    throw InputError(
        fmt::format("cannot list {}: {}\ncheck the path; in a config file it is relative to that file",
                    folder.string(), error.message()));
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code broken_link;
  return fs::is_directory(path, broken_link);
}

// Appends every file under `path`. `ancestors` holds the folders above it, so that a symbolic link to one of
// them is not followed for ever.
void collect_files(const fs::path& path, std::vector<std::string>& files, std::set<fs::path> ancestors = {}) {
  if (!is_folder(path)) return files.push_back(path);
  if (!ancestors.insert(fs::canonical(path)).second) return;
  for (const fs::path& entry : list_folder(path))
    is_folder(entry) ? collect_files(entry, files, ancestors) : files.push_back(entry);
}

struct FileProbe {
  std::int64_t size = 0;  // The file's size in bytes, or 0 if it is not an image.
  bool has_end_marker = false;
};

// Inspects only a file's first and last bytes. An empty, zeroed or unreadable file with an image extension
// counts as an image, so that decoding later reports it as corrupt.
FileProbe probe_file(const std::string& file) {
  const FileDescriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, 8> bytes{};
  const std::string_view text(bytes.data(), bytes.size());
  if (input && read(input.get(), bytes.data(), bytes.size()) > 0 && bytes != decltype(bytes){}) {
    if (!is_image(text)) return {};
    const off_t size = lseek(input.get(), 0, SEEK_END);
    return {size, pread(input.get(), bytes.data(), bytes.size(), size - std::ssize(bytes)) > 0 &&
                      has_image_end_marker(text)};
  }
  const std::string extension = lowercase(fs::path(file).extension().string());
  return {extension == ".jpg" || extension == ".jpeg" || extension == ".png" ? 1 : 0};
}

// Moves the files that are not images to `skipped`, and fills in `maybe_truncated` and `checksum`.
void keep_images(ImageList& list) {
  // The threads mostly wait for the file system, so they may outnumber the cores.
  constexpr int threads = 16;
  std::vector<FileProbe> probes(list.files.size());
  nn::ThreadPool(threads)
      .for_each(probes.size(), [&](std::size_t i) { probes[i] = probe_file(list.files[i]); })
      .get();
  std::vector<std::string> files = std::exchange(list.files, {});
  const std::vector<int> labels = std::exchange(list.labels, {});
  Checksum checksum;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const auto [size, has_end_marker] = probes[i];
    if (size > 0) {
      // Checkpoints store this checksum, so the text that goes into it must not change.
      const std::string entry =
          fmt::format("{} {} {}\n", labels[i], size, fs::path(files[i]).filename().string());
      checksum.add(std::as_bytes(std::span(entry)));
      list.labels.push_back(labels[i]);
      if (!has_end_marker) list.maybe_truncated.push_back(files[i]);
    }
    (size > 0 ? list.files : list.skipped).push_back(std::move(files[i]));
  }
  list.checksum = checksum.text();
}

// Converts the labels from folder indices to class indices. The classes are `classes` if any are given, and
// otherwise the folders that hold an image.
void assign_labels(ImageList& list, const fs::path& root, const std::vector<std::string>& classes) {
  const std::vector<std::string> folders = std::exchange(list.class_names, classes);
  std::map<int, int> label_by_folder;
  for (const int folder : std::set(list.labels.begin(), list.labels.end())) {
    // A name survives the round trip through JSON only if it is valid UTF-8.
    if (Json::parse(json_text(folders[folder])) != folders[folder])
      throw InputError(
          fmt::format("the name of {} is not UTF-8\nrename it", (root / folders[folder]).string()));
    if (classes.empty()) list.class_names.push_back(folders[folder]);
    const auto found = std::ranges::find(list.class_names, folders[folder]);
    if (found == list.class_names.end()) {
      throw InputError(
          fmt::format("{} is not one of the classes that the model is trained on\nrename it, perhaps to "
                      "'{}', or remove it",
                      (root / folders[folder]).string(), nearest(folders[folder], classes)));
    }
    label_by_folder[folder] = static_cast<int>(found - list.class_names.begin());
  }
  for (int& label : list.labels) label = label_by_folder[label];
}

}  // namespace

ImageRoots find_image_roots(const fs::path& folder) {
  std::map<std::string, fs::path> by_name;
  for (const fs::path& entry : list_folder(folder)) {
    if (is_folder(entry)) by_name[lowercase(entry.filename().string())] = entry;
  }
  // A folder called "train" that holds no folders is a class, as in a data set of vehicles, and not the
  // training split.
  if (!by_name.contains("train") || std::ranges::none_of(list_folder(by_name["train"]), is_folder))
    return {folder};
  ImageRoots roots{by_name.extract("train").mapped()};
  for (const char* name : {"val", "valid", "validation"}) {
    if (!roots.val && by_name.contains(name)) roots.val = by_name.extract(name).mapped();
  }
  for (const auto& other : by_name) roots.unused.push_back(other.second.filename());
  return roots;
}

ImageList list_classes(const fs::path& root, const std::vector<std::string>& classes) {
  ImageList list;
  for (const fs::path& entry : list_folder(root)) {
    if (!is_folder(entry)) {
      list.skipped.push_back(entry);
      continue;
    }
    collect_files(entry, list.files, {fs::canonical(root)});
    list.labels.resize(list.files.size(), static_cast<int>(list.class_names.size()));
    list.class_names.push_back(entry.filename());
  }
  keep_images(list);
  assign_labels(list, root, classes);
  if (list.files.empty() || list.class_names.size() < 2) {
    throw InputError(fmt::format(
        "{} has {} with JPEG or PNG pictures\nmake a folder in it for each class, such as cats/ and dogs/",
        root.string(), list.files.empty() ? "no folder" : "only one folder"));
  }
  return list;
}

ImageList list_images(const std::vector<fs::path>& paths) {
  ImageList list;
  for (const fs::path& path : paths) {
    if (!fs::exists(path)) throw InputError(fmt::format("there is no {}\ncheck the path", path.string()));
    if (!is_folder(path) && probe_file(path).size == 0)
      throw InputError(fmt::format(
          "{} is neither a JPEG nor a PNG, and this model takes pictures\nconvert it", path.string()));
    collect_files(path, list.files);
  }
  list.labels.resize(list.files.size());
  keep_images(list);
  if (list.files.empty())
    throw InputError(
        fmt::format("{} holds no JPEG or PNG picture\nname a folder that does", paths.front().string()));
  return list;
}

}  // namespace gputrain
