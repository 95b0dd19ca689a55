// Turns the files, folders and patterns of a config into lists of files. Every function throws InputError.
#pragma once

#include "runtime/data/ledger.hpp"
#include "runtime/kinds/text/options.hpp"

namespace gputrain {

// Returns whether the name is that of JSON, JSON Lines or Parquet.
bool holds_rows(const fs::path& file);

// Returns the files of text that `paths` name, without the files of folders that are not read.
std::vector<fs::path> list_text_files(const std::vector<fs::path>& paths, const DataJob& job,
                                      std::vector<std::string>& notes,
                                      const std::vector<fs::path>& named_elsewhere = {});

struct TokenSets {
  std::vector<fs::path> train, val;
  bool share_named_files = false;  // True if the config asks for the same files in both.
};

// Lists the files of data.train and data.val, which hold text or tokens. A folder or pattern does not take in
// the other set's files.
TokenSets list_token_sets(const DataJob& job, std::vector<std::string>& notes);

}  // namespace gputrain
