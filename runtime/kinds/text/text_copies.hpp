// Finds the text that two parts of a stream of tokens have in common: whole documents, and passages of some
// lines wherever they start. Every function throws InputError.
#pragma once

#include "runtime/kinds/text/token_stream.hpp"

namespace gputrain {

// Returns how many tokens of `val` lie in text that `train` has too. `end_token` is -1 without documents.
std::int64_t count_copied_tokens(const TokenStream& train, const TokenStream& val, int end_token);

// Returns where the tokens before `first_held_out` repeat text from there on, in order and without overlaps.
std::vector<TokenRange> find_copies_of_held_out(const TokenStream& stream, std::int64_t first_held_out,
                                                int end_token);

std::int64_t count_tokens(const std::vector<TokenRange>& ranges);

}  // namespace gputrain
