#include "runtime/kinds/text/tokenizer/split_pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <gputrain/errors.hpp>
#include <pcre2.h>

#include <array>

namespace gputrain {
namespace {

template <class T>
using Pcre2Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR as_code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

[[noreturn]] void fail_with_pcre2(int code, const std::string& problem, const std::string& remedy) {
  std::array<PCRE2_UCHAR, 256> cause{};
  pcre2_get_error_message(code, cause.data(), cause.size());
  throw InputError(problem + ": " + reinterpret_cast<const char*>(cause.data()) + "\n" + remedy);
}

// The patterns are written for engines whose \s is Unicode's white space. That of PCRE2 also has U+180E.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string result;
  for (std::size_t i = 0; i < pattern.size(); i += pattern[i] == '\\' ? 2 : 1) {
    const std::string_view item = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
  }
  return result;
}

}  // namespace

struct SplitPattern::Compiled {
  Pcre2Owned<pcre2_code> code{nullptr, pcre2_code_free};
  Pcre2Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

SplitPattern::SplitPattern(std::string_view pattern, bool is_literal) {
  const std::string source = is_literal ? std::string(pattern) : with_unicode_spaces(pattern);
  const std::uint32_t options =
      is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  PCRE2_SIZE position = 0;
  const auto compiled = std::make_shared<Compiled>();
  compiled->code.reset(
      pcre2_compile(as_code_units(source), source.size(), PCRE2_UTF | options, &error, &position, nullptr));
  if (!compiled->code)
    fail_with_pcre2(error, "the tokenizer's pattern does not compile",
                    "use another tokenizer, or build with PCRE2 10.40 or later");
  pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE);
  // The usual patterns step back over a whole run of spaces, which may be longer than the default limit.
  pcre2_set_match_limit(compiled->context.get(), 1 << 28);
  compiled_ = compiled;
}

void SplitPattern::split(std::string_view text, const std::function<void(std::string_view)>& visit) const {
  const Pcre2Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
  for (std::size_t start = 0; start < text.size(); start = found[1]) {
    // Each check for UTF-8 reads the whole rest of the text, so only the first search makes one.
    const int status = pcre2_match(compiled_->code.get(), as_code_units(text), text.size(), start,
                                   PCRE2_NOTEMPTY | (start > 0 ? PCRE2_NO_UTF_CHECK : 0), match.get(),
                                   compiled_->context.get());
    if (status == PCRE2_ERROR_NOMATCH) return visit(text.substr(start));
    if (status < 0)
      fail_with_pcre2(status, "the tokenizer cannot split the text", "check that it is text in UTF-8");
    if (found[0] > start) visit(text.substr(start, found[0] - start));
    visit(text.substr(found[0], found[1] - found[0]));
  }
}

}  // namespace gputrain
