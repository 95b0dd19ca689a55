#include "runtime/kinds/tables/cell_pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace gputrain {

// The prefix keeps a dot from matching either kind of line break.
CellPattern::CellPattern(std::string_view pattern) {
  const std::string whole = "(*ANYCRLF)\\A(?:" + std::string(pattern) + ")\\z";
  int error = 0;
  PCRE2_SIZE position = 0;
  code_ =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(whole.c_str()), whole.size(), 0, &error, &position, nullptr);
  if (code_ == nullptr) throw std::logic_error("a pattern does not compile: " + whole);
  pcre2_jit_compile(code_, PCRE2_JIT_COMPLETE);
}

CellPattern::~CellPattern() { pcre2_code_free(code_); }

std::optional<CellPattern::Groups> CellPattern::match(std::string_view text) const {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> found(
      pcre2_match_data_create(std::tuple_size_v<Groups>, nullptr), pcre2_match_data_free);
  const int count =
      pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0, found.get(), nullptr);
  if (count <= 0) return std::nullopt;
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(found.get());
  Groups groups;
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    if (ends[2 * i] != PCRE2_UNSET) groups[i] = text.substr(ends[2 * i], ends[2 * i + 1] - ends[2 * i]);
  }
  return groups;
}

}  // namespace gputrain
