// A TokenStream is the tokens of several files, one after another. Its windows are the samples.
#pragma once

#include <memory>
#include <set>

#include "runtime/data/sample_source.hpp"
#include "runtime/kinds/text/token_file.hpp"

namespace gputrain {

// The last part of the path may be a pattern, such as train_*.bin. Throws InputError if nothing matches it.
std::set<fs::path> files_matching(const fs::path& path);

// Every function throws InputError.
class TokenStream {
 public:
  // The files of a pattern are taken in the order of their names.
  explicit TokenStream(const std::vector<fs::path>& paths);

  const std::vector<TokenFile>& files() const { return files_; }
  std::int64_t size() const { return starts_.back(); }
  // A window has `context` + 1 tokens, and shares its last with the next.
  std::int64_t count_windows(int context) const { return std::max<std::int64_t>(size() - 1, 0) / context; }
  void read(std::int64_t first, std::span<int> tokens, int vocabulary) const;

 private:
  std::vector<TokenFile> files_;
  std::vector<std::int64_t> starts_{0};  // The index of each file's first token, and then the size.
};

struct TokenRange {
  std::int64_t begin = 0, end = 0;
};

// The windows of a run. Without files of its own, validation takes the windows that follow those of training.
struct TokenWindows {
  TokenStream train, val;
  std::int64_t first_val_window = 0;        // Counts within `train`, if `val` has no files.
  std::vector<TokenRange> held_out_copies;  // The parts of `train` that repeat held-out text, in order.

  // Fills `tokens` with a sample's window from the index `offset` on.
  void read(const nn::DataLayout& layout, std::int64_t sample, int offset, std::span<int> tokens) const;
  // Replaces those of a sample's targets that repeat held-out text by nn::ignored_label.
  void hide_copies(const nn::DataLayout& layout, std::int64_t sample, std::span<int> targets) const;
};

// Returns the shared memory of a data set whose storage is `files`, and a reader for it.
SharedMemory make_token_catalog(const TokenWindows& windows);
std::unique_ptr<SampleSource> open_token_files(const DataDescription& data, const SharedMemory& memory);

// Replaces the tokens that data.ignore_label names by nn::ignored_label.
void mark_ignored(const IgnoredTargets& ignored, std::span<int> targets);

// Returns how many tokens of `val` lie in text that `train` has too. `end_token` is -1 without documents.
std::int64_t count_copied_tokens(const TokenStream& train, const TokenStream& val, int end_token);

// Returns where the tokens before `first_held_out` repeat text from there on, in order and without overlaps.
std::vector<TokenRange> find_copies_of_held_out(const TokenStream& stream, std::int64_t first_held_out,
                                                int end_token);

std::int64_t count_tokens(const std::vector<TokenRange>& ranges);

}  // namespace gputrain
