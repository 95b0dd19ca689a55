// The safetensors format.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

struct StoredTensor {
  std::vector<std::int64_t> shape;
  std::vector<float> values;
};

struct TensorFile {
  std::map<std::string, StoredTensor> tensors;   // written as F32; read from F16, BF16, F32 or F64
  std::map<std::string, std::int64_t> counters;  // I64 scalars
  std::map<std::string, std::string> metadata;
};

constexpr std::size_t max_tensor_file_bytes = std::size_t{64} << 30;

// Throws InputError with the bare cause.
TensorFile parse_safetensors(std::string_view bytes);
// Throws InputError.
TensorFile read_safetensors(const fs::path& file);
std::string to_safetensors(const TensorFile& contents);

}  // namespace gputrain
