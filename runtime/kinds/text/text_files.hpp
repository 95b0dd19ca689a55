// Reads files of plain text and files of rows, and tokenises them in threads. Every function throws
// InputError.
#pragma once

#include "runtime/kinds/text/text_paths.hpp"
#include "runtime/kinds/text/text_summary.hpp"

namespace gputrain {

// How the files are to be read.
struct TextReading {
  std::optional<std::string> encoding;
  DataRules rules = DataRules::current;
  bool is_one_file = false;  // True if the command reads no other file with this encoding.
  RowLayout layout;
};

struct TextSource {
  fs::path file;
  std::string text;
  bool has_rows = false;
  bool has_own_lines = true;  // False if the rows were put on lines here, and so are named by their numbers.

  // These return the start of a message about a line, which is given by its number or by a place in `text`.
  std::string name_line(std::int64_t number) const;
  std::string name_line_at(std::size_t offset) const;
};

TextSource read_text_source(const fs::path& file, const TextReading& reading);

// Passes each document or example to `use`, in order, and without start and end tokens. The files must hold
// only one of the two.
TextSummary tokenize_files(const std::vector<fs::path>& files, const TextReading& reading,
                           const TextCodec& codec, const std::function<void(TokenizedItem&)>& use);

}  // namespace gputrain
