#include "runtime/base/unicode.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "runtime/base/build_info.hpp"
#include "runtime/base/text.hpp"

#ifdef GPUTRAIN_HAS_UTF8PROC
#include <utf8proc.h>
#endif

namespace gputrain {
namespace {

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

#ifdef GPUTRAIN_HAS_UTF8PROC
std::string normalize_unicode(std::string_view text, bool folds_case) {
  const int options =
      UTF8PROC_STABLE | UTF8PROC_COMPOSE | (folds_case ? UTF8PROC_CASEFOLD | UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &mapped,
                   static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(mapped, std::free);
  return size < 0 ? std::string(text) : std::string(mapped, mapped + size);
}
#else
// Most text is composed already. These are the first bytes of combining accents, of the parts of Korean
// syllables, and of the Japanese voicing marks.
std::string normalize_unicode(std::string_view text, bool folds_case) {
  for (const char* combining : {"\xcc", "\xe1\x85", "\xe3\x82\x99", "\xe3\x82\x9a"}) {
    if (text.find(combining) != std::string_view::npos)
      throw InputError(
          fmt::format("'{}' has combining characters, and this gputrain was built without utf8proc\ninstall "
                      "that and build again",
                      printable(text)));
  }
  return folds_case ? lowercase(text) : std::string(text);
}
#endif

}  // namespace

std::string composed(std::string_view text) {
  return is_ascii(text) ? std::string(text) : normalize_unicode(text, false);
}

std::string case_folded(std::string_view text) {
  return is_ascii(text) ? lowercase(text) : normalize_unicode(text, true);
}

}  // namespace gputrain
