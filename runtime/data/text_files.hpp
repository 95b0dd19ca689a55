// Reads .txt and .jsonl files, and tokenises them in threads. Every function throws InputError.
#pragma once

#include "runtime/data/text_codec.hpp"

namespace gputrain {

constexpr std::size_t max_text_file_bytes = std::size_t{1} << 30;

// Returns the files that paths name. Each may be a file, a pattern or a folder. It adds a note for the files
// of a folder that it leaves out.
std::vector<fs::path> list_text_files(const std::vector<fs::path>& paths, std::vector<std::string>& notes);

struct TextSummary {
  bool has_documents = false, has_completions = false, has_conversations = false;
  bool has_dropped_bytes = false;

  bool has_examples() const { return has_completions || has_conversations; }
  void add_notes(std::vector<std::string>& notes) const;
};

// Passes each document or example to `use`, in order, and without start and end tokens. The files must hold
// only one of the two.
TextSummary tokenize_files(const std::vector<fs::path>& files, const std::optional<std::string>& encoding,
                           const TextCodec& codec, const std::function<void(TokenizedItem&)>& use);

}  // namespace gputrain
