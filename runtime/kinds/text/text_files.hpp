// Reads .txt and .jsonl files, and tokenises them in threads. Every function throws InputError.
#pragma once

#include "runtime/kinds/text/text_codec.hpp"
#include "runtime/kinds/text/text_paths.hpp"

namespace gputrain {

// How the files are to be read.
struct TextReading {
  std::optional<std::string> encoding;
  DataRules rules = DataRules::current;
  bool is_one_file = false;  // True if the command reads no other file with this encoding.
};

struct TextSummary {
  bool has_documents = false, has_completions = false, has_conversations = false;
  std::int64_t bytes = 0, dropped_bytes = 0;
  std::int64_t muted = 0;  // The examples whose answers all have a weight of 0.

  bool has_examples() const { return has_completions || has_conversations; }
  // `name` is that of the set in messages.
  void record_dropped_bytes(const DataJob& job, const char* name, std::vector<std::string>& notes) const;
};

GPUTRAIN_JSON_FIELDS(TextSummary, has_documents, has_completions, has_conversations, bytes, dropped_bytes,
                     muted)

// Passes each document or example to `use`, in order, and without start and end tokens. The files must hold
// only one of the two.
TextSummary tokenize_files(const std::vector<fs::path>& files, const TextReading& reading,
                           const TextCodec& codec, const std::function<void(TokenizedItem&)>& use);

}  // namespace gputrain
