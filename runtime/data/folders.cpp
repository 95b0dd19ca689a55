#include "runtime/data/folders.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include "runtime/base/text.hpp"
#include "runtime/formats/foreign_files.hpp"

namespace gputrain {
namespace {

bool is_clutter(const std::string& name, DataRules rules) {
  static const std::set<std::string> of_file_managers{"thumbs.db", "desktop.ini", "__macosx"};
  // These hold the thumbnails and the deleted files of network drives and of Windows.
  static const std::set<std::string> of_storage{
      "@eadir",     "@__thumb",   "@recycle",     "@recently-snapshot",
      "#recycle",   "#snapshot",  "$recycle.bin", "system volume information",
      "lost+found", "__pycache__"};
  return name.starts_with('.') || of_file_managers.contains(name) ||
         (rules != DataRules::original && of_storage.contains(name));
}

}  // namespace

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

std::vector<FoundFile> files_under(const fs::path& path, DataRules rules, std::set<fs::path> ancestors) {
  // Only a folder inside another is taken for thumbnails, since "thumbs" may also be a class.
  static const std::set<std::string> thumbnail_folders{"thumbnails", "thumbs", "_thumbs", "_thumbnails"};
  if (!is_folder(path)) return {{path}};
  if (!ancestors.insert(fs::canonical(path)).second) return {};
  std::vector<FoundFile> files;
  for (const fs::path& entry : list_folder(path, rules)) {
    if (!is_folder(entry)) {
      files.push_back({entry});
      continue;
    }
    const bool has_thumbnails =
        rules != DataRules::original && thumbnail_folders.contains(lowercase(entry.filename().string()));
    for (FoundFile& file : files_under(entry, rules, ancestors))
      files.push_back({std::move(file.path), file.is_thumbnail || has_thumbnails});
  }
  return files;
}

}  // namespace gputrain
