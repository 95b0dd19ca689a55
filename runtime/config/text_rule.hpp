// Finds the tokenizer of a source, and stores one in a weights file. Every function throws InputError.
#pragma once

#include "runtime/base/json.hpp"
#include "runtime/config/encoding.hpp"
#include "runtime/formats/safetensors.hpp"

namespace gputrain {

// This stands in place of a source, for the tokenizer whose tokens are the bytes.
constexpr const char* bytes_tokenizer_name = "bytes";

// `source` may also be a tokenizer.json. Returns nothing if it has no tokenizer. It downloads no weights.
std::optional<TextRule> find_text_rule(const fs::path& source);

// The tokenizer is a tensor of the file, since the header has a limit. The rest goes into `description`.
void store_text_rule(const TextRule& rule, TensorFileContents& file, Json& description);
std::optional<TextRule> stored_text_rule(const TensorFile& file, const Json& description);

}  // namespace gputrain
