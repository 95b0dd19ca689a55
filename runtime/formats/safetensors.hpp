// Reads and writes the safetensors format. Values pass through in blocks, so no file is ever held in memory.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "runtime/formats/array.hpp"

namespace gputrain {

constexpr std::size_t max_safetensors_header = 100'000'000;  // In bytes. The format sets this limit.

// One tensor of a file's header.
struct StoredTensor {
  nn::Dims shape;
  ElementType type;
  std::shared_ptr<const InputFile> file;
  std::uint64_t offset = 0;  // In bytes, from the start of that file.

  // Fills `values` with the values from the index `first` on, converted to f32.
  void read(std::int64_t first, std::span<float> values) const;
  std::uint64_t bytes() const;
};

// The header of an open file, or those of several shards.
class TensorFile {
 public:
  TensorFile() = default;
  // Reads only the header. Throws an InputError whose message has the cause, but not the file's name.
  explicit TensorFile(const std::shared_ptr<const InputFile>& input);

  // Returns 0 if there is no such counter, or if it overflowed when it was cast to 16 bits.
  std::int64_t read_counter(const std::string& name) const;

  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, StoredTensor> counters;  // Integer scalars, such as num_batches_tracked.
  std::map<std::string, std::string> metadata;
  std::shared_ptr<const InputFile> input;  // Null for shards.
};

// Opens a file, or all the shards that a file named *.index.json lists. Throws an InputError that names the
// file and the remedy.
TensorFile open_safetensors(const fs::path& file);
// Returns the names of the files that an index lists, which lie beside it. Throws InputError.
std::set<std::string> shards_in(const fs::path& index);

using ByteSink = std::function<void(std::string_view)>;

struct TensorFileContents {
  struct Tensor {
    nn::Dims shape;
    std::int64_t block_size = 0;  // `read` is asked for this many values at a time, or for the rest.
    std::function<void(std::int64_t first, std::span<float> values)> read;
  };
  std::map<std::string, Tensor> tensors;
  bool rounds_to_bf16 = false;                    // If false, the tensors are written as F32.
  std::map<std::string, std::int64_t> counters;   // These are written as I64 scalars.
  std::map<std::string, std::string_view> texts;  // These are written as vectors of U8.
  std::map<std::string, std::string> metadata;
  int threads = 0;  // These read blocks ahead. With none, the writing thread reads them.
};

// `name` is for showing progress. Returns the CRC-32 of all bytes if the metadata has a `checksum`.
std::string write_safetensors(const TensorFileContents& contents, const std::string& name,
                              const ByteSink& sink);

// Stages a file, for commit_file, whose metadata starts with the CRC-32 of the whole file. Throws RunError.
void stage_with_checksum(const fs::path& file, TensorFileContents contents);
// Returns whether such a file is as it was written. Throws InputError.
bool matches_its_checksum(const InputFile& file);
// Returns false for a file that another program has saved again, whose metadata may have kept a stale
// checksum.
bool has_own_checksum(const TensorFile& file);

}  // namespace gputrain
