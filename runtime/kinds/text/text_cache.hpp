// Keeps the tokens of text files on the disk, so that each text is tokenised once for all ranks and jobs.
// Only their owner can read them.
#pragma once

#include "runtime/kinds/text/text_files.hpp"

namespace gputrain {

// The tokens of examples carry these two flags, which lie above every vocabulary.
constexpr int starts_example_flag = 1 << 29;
constexpr int is_learned_flag = 1 << 28;

struct CachedText {
  fs::path file;  // A .npy file of the tokens, with start and end tokens.
  TextSummary summary;
  std::string checksum;
  std::shared_ptr<const void> owner;  // The file stays for as long as this does.
};

// Throws InputError, or RunError if the disk is full.
CachedText tokenize_once(const std::vector<fs::path>& files, const TextReading& reading,
                         const TextCodec& codec);

}  // namespace gputrain
