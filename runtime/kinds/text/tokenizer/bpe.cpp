#include "runtime/kinds/text/tokenizer/bpe.hpp"

#include <algorithm>
#include <queue>
#include <tuple>

namespace gputrain {

void Merges::apply(std::span<const int> symbols, std::vector<int>& tokens) const {
  if (by_pair_.empty()) return static_cast<void>(tokens.insert(tokens.end(), symbols.begin(), symbols.end()));
  const std::size_t earlier = tokens.size();
  if (merge_by_windows(symbols, tokens)) return;
  tokens.resize(earlier);
  for (const Token& token : merge_all(symbols)) tokens.push_back(token.id);
}

// A token lies at the index of its first symbol. One that was merged into its left neighbour has no length.
std::vector<Merges::Token> Merges::merge_all(std::span<const int> symbols) const {
  const auto count = static_cast<int>(symbols.size());
  std::vector<Token> tokens(count);
  std::vector<int> previous(count);
  using Candidate = std::tuple<int, int, int, int>;  // The rank, the start, the joint length and the result.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto consider = [&](int left) {
    const int right = left < 0 ? count : left + tokens[left].length;
    if (right == count) return;
    previous[right] = left;
    if (const auto merge = by_pair_.find(key_of(tokens[left].id, tokens[right].id)); merge != by_pair_.end())
      queue.emplace(merge->second.rank, left, tokens[left].length + tokens[right].length,
                    merge->second.result);
  };
  for (int i = 0; i < count; ++i) {
    tokens[i].id = symbols[i];
    previous[i] = -1;
    consider(i - 1);
  }
  while (!queue.empty()) {
    const auto [rank, left, length, result] = queue.top();
    queue.pop();
    const int right = left + tokens[left].length;
    const bool is_outdated =
        right == left || right == count || tokens[left].length + tokens[right].length != length;
    if (is_outdated) continue;
    tokens[left] = {result, length};
    tokens[right].length = 0;
    consider(previous[left]);
    consider(left);
  }
  std::erase_if(tokens, [](const Token& token) { return token.length == 0; });
  return tokens;
}

// A long word is merged in windows, so that its time grows only with its length. That gives the tokens of the
// whole word if the two tokens at each seam stay apart when they are merged alone. Returns whether they do.
bool Merges::merge_by_windows(std::span<const int> symbols, std::vector<int>& tokens) const {
  constexpr std::size_t window = 2048;
  constexpr std::size_t overlap = 256;
  for (std::size_t start = 0, last_length = 0; start < symbols.size();) {
    const std::size_t end = std::min(start + window, symbols.size());
    const std::vector<Token> merged = merge_all(symbols.subspan(start, end - start));
    if (start > 0) {
      const std::vector<Token> seam =
          merge_all(symbols.subspan(start - last_length, last_length + merged.front().length));
      if (seam.size() != 2 || seam.front().id != tokens.back()) return false;
    }
    for (const Token& token : merged) {
      tokens.push_back(token.id);
      start += last_length = token.length;
      if (end < symbols.size() && start + overlap >= end) break;
    }
  }
  return true;
}

}  // namespace gputrain
