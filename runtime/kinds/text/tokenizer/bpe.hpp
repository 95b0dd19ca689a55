// Byte-pair encoding: joins neighbouring tokens by a list of merges, of which the earliest applies first.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace gputrain {

class Merges {
 public:
  // Appends a merge to the list.
  void add(int left, int right, int result) { by_pair_[key_of(left, right)] = {count_++, result}; }

  // Appends what `symbols`, the tokens of a word's single bytes, are merged to.
  void apply(std::span<const int> symbols, std::vector<int>& tokens) const;

 private:
  struct Merge {
    int rank = 0, result = 0;
  };
  struct Token {
    int id = 0;
    int length = 1;  // In symbols.
  };

  static std::uint64_t key_of(int left, int right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  }
  std::vector<Token> merge_all(std::span<const int> symbols) const;
  bool merge_by_windows(std::span<const int> symbols, std::vector<int>& tokens) const;

  std::unordered_map<std::uint64_t, Merge> by_pair_;
  int count_ = 0;
};

}  // namespace gputrain
