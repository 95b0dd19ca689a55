// Compares text as people read it, whichever of Unicode's equivalent spellings a program has chosen.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace gputrain {

// Returns the composed form (NFC), in which a letter and its accent are one character. macOS often writes
// them as two. Text that is not UTF-8 is returned unchanged.
std::string composed(std::string_view text);

// Returns the composed form with letter case and variants such as full-width letters folded, for lenient
// comparisons.
std::string case_folded(std::string_view text);

// Returns the size of the character that starts with this byte, which has as many leading ones.
inline std::size_t character_size(char first) {
  return std::max(1, std::countl_one(static_cast<unsigned char>(first)));
}

// These remove the characters that Unicode counts as white space from one end of the text.
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

// Finds the position of a name in a list, in constant time.
class NameIndex {
 public:
  NameIndex() = default;
  explicit NameIndex(const std::vector<std::string>& names);

  // An exact match is preferred. Otherwise letter case and Unicode's equivalent spellings are ignored.
  std::optional<std::size_t> find(const std::string& name) const;

 private:
  std::unordered_map<std::string, std::size_t> exact_, folded_;
};

}  // namespace gputrain
