// Finds the text that two runs of tokens have in common: whole documents, and passages of some lines wherever
// they start.
#include <algorithm>
#include <bit>
#include <unordered_map>

#include "nn/core/random.hpp"
#include "runtime/kinds/text/token_stream.hpp"

namespace gputrain {
namespace {

struct Piece {
  TokenRange range;
  std::uint64_t hash = 0;
  bool is_document = false;
};

// Visits each document and each passage within `part`. The latest tokens decide where a passage ends, so a
// text is cut at the same places wherever it stands. Passages have 128 tokens on average.
void for_each_piece(const TokenStream& stream, const TokenRange& part, int end_token,
                    const std::function<void(const Piece&)>& visit) {
  constexpr std::int64_t min_passage = 64;
  Piece document{{part.begin, part.begin}, 0, true};
  Piece passage{document.range};
  std::uint64_t latest = 0;  // A hash of the last eight tokens.
  const auto close = [&](Piece& piece, std::int64_t end, bool counts) {
    piece.range.end = end;
    if (counts) visit(piece);
    piece = {{end, end}, 0, piece.is_document};
  };
  std::vector<int> block;
  for (std::int64_t next = part.begin; next < part.end;) {
    block.resize(std::min<std::int64_t>(1 << 18, part.end - next));
    stream.read(next, block, std::numeric_limits<int>::max());
    for (const int token : block) {
      const std::uint64_t bits = nn::RandomKey{}.at(token).bits;
      latest = (latest << 8) + bits;
      for (Piece* piece : {&document, &passage})
        piece->hash = std::rotl(piece->hash, 23) * 0x9e3779b97f4a7c15 + bits;
      const bool is_long_enough = ++next - passage.range.begin >= min_passage;
      if (token == end_token || (is_long_enough && latest >> 58 == 0)) close(passage, next, is_long_enough);
      if (token == end_token) close(document, next, next - document.range.begin > 1);
    }
  }
}

std::vector<TokenRange> merged(std::vector<TokenRange> ranges) {
  std::ranges::sort(ranges, {}, &TokenRange::begin);
  std::vector<TokenRange> result;
  for (const TokenRange& range : ranges) {
    if (!result.empty() && range.begin <= result.back().end)
      result.back().end = std::max(result.back().end, range.end);
    else
      result.push_back(range);
  }
  return result;
}

struct CommonText {
  std::vector<TokenRange> in_training, in_validation;
};

using Pieces = std::unordered_map<std::uint64_t, CommonText>;

// A passage that training has many times repeats by nature, as a licence or a heading does, unless such
// passages make up much of the validation text. A text of one phrase over and over has nothing else to offer.
void erase_boilerplate(Pieces& passages, std::int64_t val_tokens) {
  const auto is_frequent = [](const auto& entry) { return entry.second.in_training.size() > 8; };
  std::int64_t distinct = 0;
  std::int64_t in_validation = 0;
  for (const auto& entry : passages) {
    if (!is_frequent(entry)) continue;
    distinct += count_tokens({entry.second.in_training.front()});
    in_validation += count_tokens(entry.second.in_validation);
  }
  constexpr std::int64_t longest_phrase = 256;
  if (2 * in_validation < val_tokens || distinct < longest_phrase) std::erase_if(passages, is_frequent);
}

CommonText find_common_text(const TokenStream& train, const TokenRange& train_part, const TokenStream& val,
                            const TokenRange& val_part, int end_token) {
  Pieces documents;
  Pieces passages;
  for_each_piece(val, val_part, end_token, [&](const Piece& piece) {
    (piece.is_document ? documents : passages)[piece.hash].in_validation.push_back(piece.range);
  });
  for_each_piece(train, train_part, end_token, [&](const Piece& piece) {
    auto& known = piece.is_document ? documents : passages;
    if (const auto found = known.find(piece.hash); found != known.end())
      found->second.in_training.push_back(piece.range);
  });
  erase_boilerplate(passages, val_part.end - val_part.begin);
  CommonText common;
  for (const auto* pieces : {&documents, &passages}) {
    for (const auto& [hash, places] : *pieces) {
      if (places.in_training.empty()) continue;
      std::ranges::copy(places.in_training, std::back_inserter(common.in_training));
      std::ranges::copy(places.in_validation, std::back_inserter(common.in_validation));
    }
  }
  return {merged(std::move(common.in_training)), merged(std::move(common.in_validation))};
}

// Returns where the document that holds a token begins, if that is near enough to look for.
std::int64_t start_of_document(const TokenStream& stream, std::int64_t index, int end_token) {
  std::vector<int> before(std::min<std::int64_t>(index, 1 << 12));
  stream.read(index - std::ssize(before), before, std::numeric_limits<int>::max());
  const auto end = std::ranges::find(before.rbegin(), before.rend(), end_token);
  return end == before.rend() ? index : index - (end - before.rbegin());
}

}  // namespace

std::int64_t count_tokens(const std::vector<TokenRange>& ranges) {
  std::int64_t count = 0;
  for (const TokenRange& range : ranges) count += range.end - range.begin;
  return count;
}

std::int64_t count_copied_tokens(const TokenStream& train, const TokenStream& val, int end_token) {
  return count_tokens(
      find_common_text(train, {0, train.size()}, val, {0, val.size()}, end_token).in_validation);
}

std::vector<TokenRange> find_copies_of_held_out(const TokenStream& stream, std::int64_t first_held_out,
                                                int end_token) {
  const std::int64_t first = start_of_document(stream, first_held_out, end_token);
  return find_common_text(stream, {0, first}, stream, {first, stream.size()}, end_token).in_training;
}

}  // namespace gputrain
