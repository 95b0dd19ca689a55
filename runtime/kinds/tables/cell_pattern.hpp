// A regular expression that is tried on every cell of a column. PCRE2 compiles it to machine code, while
// std::regex would take most of the time that a table needs to load.
#pragma once

#include <array>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;

namespace gputrain {

// A pattern matches bytes, not characters. Several threads may use one at once.
class CellPattern {
 public:
  // The text of each group, by its number. A group that took no part in the match is empty.
  using Groups = std::array<std::string_view, 10>;

  explicit CellPattern(std::string_view pattern);
  CellPattern(const CellPattern&) = delete;
  ~CellPattern();

  // Returns nothing unless the whole text matches.
  std::optional<Groups> match(std::string_view text) const;

 private:
  pcre2_real_code_8* code_;
};

}  // namespace gputrain
