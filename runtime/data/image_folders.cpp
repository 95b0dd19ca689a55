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

// In order, and without what file managers leave.
std::set<fs::path> entries_of(const fs::path& folder) {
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

// `above` keeps a link to a folder further up from being followed for ever.
void collect_files(const fs::path& path, std::vector<std::string>& files, std::set<fs::path> above = {}) {
  if (!is_folder(path)) return files.push_back(path);
  if (!above.insert(fs::canonical(path)).second) return;
  for (const fs::path& entry : entries_of(path))
    is_folder(entry) ? collect_files(entry, files, above) : files.push_back(entry);
}

struct Glance {
  std::int64_t size = 0;  // zero for what is not a picture
  bool ends_well = false;
};

// A file with a picture's extension that is empty or zeroed counts as a picture, to be named as corrupt.
Glance glance_at(const std::string& file) {
  const FileDescriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, 8> bytes{};
  const std::string_view text(bytes.data(), bytes.size());
  if (input && read(input.get(), bytes.data(), bytes.size()) > 0 && bytes != decltype(bytes){}) {
    if (!is_image(text)) return {};
    const off_t size = lseek(input.get(), 0, SEEK_END);
    return {size, pread(input.get(), bytes.data(), bytes.size(), size - std::ssize(bytes)) > 0 &&
                      ends_as_image(text)};
  }
  const std::string extension = lowercase(fs::path(file).extension().string());
  return {extension == ".jpg" || extension == ".jpeg" || extension == ".png" ? 1 : 0};
}

void keep_images(ImageList& list) {
  constexpr int threads = 16;  // which mostly wait for the file system
  std::vector<Glance> glances(list.files.size());
  ThreadPool(threads)
      .for_each(glances.size(), [&](std::size_t i) { glances[i] = glance_at(list.files[i]); })
      .get();
  std::vector<std::string> files = std::exchange(list.files, {});
  const std::vector<int> labels = std::exchange(list.labels, {});
  Checksum checksum;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const auto [size, ends_well] = glances[i];
    if (size > 0) {
      const std::string entry =
          fmt::format("{} {} {}\n", labels[i], size, fs::path(files[i]).filename().string());
      checksum.add(std::as_bytes(std::span(entry)));
      list.labels.push_back(labels[i]);
      if (!ends_well) list.maybe_cut.push_back(files[i]);
    }
    (size > 0 ? list.files : list.passed_over).push_back(std::move(files[i]));
  }
  list.checksum = checksum.text();
}

// Numbers the labels, which are folders, by `classes`, or else by the folders that hold a picture.
void match_classes(ImageList& list, const fs::path& root, const std::vector<std::string>& classes) {
  const std::vector<std::string> folders = std::exchange(list.class_names, classes);
  std::map<int, int> label_of;
  for (const int folder : std::set(list.labels.begin(), list.labels.end())) {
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
    label_of[folder] = static_cast<int>(found - list.class_names.begin());
  }
  for (int& label : list.labels) label = label_of[label];
}

}  // namespace

ImageRoots find_image_roots(const fs::path& folder) {
  std::map<std::string, fs::path> by_name;
  for (const fs::path& entry : entries_of(folder)) {
    if (is_folder(entry)) by_name[lowercase(entry.filename().string())] = entry;
  }
  // Among vehicles, "train" is a class, and holds pictures instead of folders.
  if (!by_name.contains("train") || std::ranges::none_of(entries_of(by_name["train"]), is_folder))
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
  for (const fs::path& entry : entries_of(root)) {
    if (!is_folder(entry)) {
      list.passed_over.push_back(entry);
      continue;
    }
    collect_files(entry, list.files, {fs::canonical(root)});
    list.labels.resize(list.files.size(), static_cast<int>(list.class_names.size()));
    list.class_names.push_back(entry.filename());
  }
  keep_images(list);
  match_classes(list, root, classes);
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
    if (!is_folder(path) && glance_at(path).size == 0)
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
