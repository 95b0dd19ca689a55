// A regular expression that is tried on every cell of a column. PCRE2 compiles it to machine code, while
// std::regex would take most of the time that a table needs to load.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

namespace gputrain {

// A pattern matches bytes, not characters. Several threads may use one at once.
class CellPattern {
 public:
  // The text of each group, by its number. A group that took no part in the match is empty.
  using Groups = std::array<std::string_view, 10>;

  // The prefix keeps a dot from matching either kind of line break.
  explicit CellPattern(std::string_view pattern) {
    const std::string whole = "(*ANYCRLF)\\A(?:" + std::string(pattern) + ")\\z";
    int error = 0;
    PCRE2_SIZE position = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(whole.c_str()), whole.size(), 0, &error, &position,
                              nullptr));
    if (!code_) throw std::logic_error("a pattern does not compile: " + whole);
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  // Returns nothing unless the whole text matches.
  std::optional<Groups> match(std::string_view text) const {
    thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> found(
        pcre2_match_data_create(std::tuple_size_v<Groups>, nullptr), pcre2_match_data_free);
    const int count = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0,
                                  found.get(), nullptr);
    if (count <= 0) return std::nullopt;
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(found.get());
    Groups groups;
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      if (ends[2 * i] != PCRE2_UNSET) groups[i] = text.substr(ends[2 * i], ends[2 * i + 1] - ends[2 * i]);
    }
    return groups;
  }

 private:
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
};

}  // namespace gputrain
