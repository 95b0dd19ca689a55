// Reads files of plain text and files of rows, and tokenises them in threads. Every function throws
// InputError.
#pragma once

#include "runtime/kinds/text/text_source.hpp"
#include "runtime/kinds/text/text_summary.hpp"

namespace gputrain {

// Passes each document or example to `use`, in order, and without start and end tokens. The files must hold
// only one of the two.
TextSummary tokenize_files(const std::vector<fs::path>& files, const TextReading& reading,
                           const TextCodec& codec, const std::function<void(TokenizedItem&)>& use);

}  // namespace gputrain
