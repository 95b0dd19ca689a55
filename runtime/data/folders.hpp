// Lists folders of data, without what other programs leave in them. Every function throws InputError.
#pragma once

#include <set>

#include "runtime/base/files.hpp"
#include "runtime/data/schema.hpp"

namespace gputrain {

// Returns a folder's entries in sorted order, without hidden ones and those that file managers create.
std::set<fs::path> list_folder(const fs::path& folder, DataRules rules);

struct FoundFile {
  fs::path path;
  bool is_thumbnail = false;  // True if it lies in a folder of thumbnails.
};

// Returns `path` if it is a file, and otherwise every file under it. `ancestors` holds the folders above it,
// so that a symbolic link to one of them is not followed for ever.
std::vector<FoundFile> files_under(const fs::path& path, DataRules rules, std::set<fs::path> ancestors = {});

}  // namespace gputrain
