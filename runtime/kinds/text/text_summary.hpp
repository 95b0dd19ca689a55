// What was found in files of text while they were tokenised, and the notes and refusals that follow from it.
#pragma once

#include "runtime/kinds/text/text_codec.hpp"

namespace gputrain {

struct TextSummary {
  bool has_documents = false, has_completions = false, has_conversations = false;
  std::int64_t bytes = 0, dropped_bytes = 0;
  std::int64_t rows = 0;
  std::int64_t muted = 0;     // The examples whose answers all have a weight of 0.
  std::int64_t open = 0;      // The conversations in which no answer has an end mark.
  std::int64_t spelling = 0;  // The examples that spell the name of a special token.
  std::string spelt_token;    // The first such name.
  PartCounts parts;
  std::set<std::string> unused_keys, found_columns;

  bool has_examples() const { return has_completions || has_conversations; }

  void count(const TextItem& row, const TokenizedItem& item, const Tokenizer& tokenizer);
  // Adds the counts of later rows.
  void add(const TextSummary& later);

  // Appends notes on what did not become tokens, and throws InputError if a model would learn something else
  // than the files say. With `only_shows`, most of those refusals are notes too. `name` is the set's in
  // messages.
  void settle(const DataJob& job, const char* name, bool only_shows, std::vector<std::string>& notes) const;
};

GPUTRAIN_JSON_FIELDS(TextSummary, has_documents, has_completions, has_conversations, bytes, dropped_bytes,
                     rows, muted, open, spelling, spelt_token, parts, unused_keys, found_columns)

}  // namespace gputrain
