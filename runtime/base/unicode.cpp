#include "runtime/base/unicode.hpp"

#include <utf8proc.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

constexpr std::array<std::string_view, 25> white_space{
    " ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\u0085", "\u00a0", "\u1680",
    "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008",
    "\u2009", "\u200a", "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"};

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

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

}  // namespace

std::string composed(std::string_view text) {
  return is_ascii(text) ? std::string(text) : normalize_unicode(text, false);
}

std::string_view without_leading_space(std::string_view text) {
  const auto leads = [&](std::string_view space) { return text.starts_with(space); };
  while (std::ranges::any_of(white_space, leads))
    text.remove_prefix(std::ranges::find_if(white_space, leads)->size());
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  const auto trails = [&](std::string_view space) { return text.ends_with(space); };
  while (std::ranges::any_of(white_space, trails))
    text.remove_suffix(std::ranges::find_if(white_space, trails)->size());
  return text;
}

std::string case_folded(std::string_view text) {
  return is_ascii(text) ? lowercase(text) : normalize_unicode(text, true);
}

NameIndex::NameIndex(const std::vector<std::string>& names) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    exact_.try_emplace(names[i], i);
    folded_.try_emplace(case_folded(names[i]), i);
  }
}

std::optional<std::size_t> NameIndex::find(const std::string& name) const {
  if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
  const auto found = folded_.find(case_folded(name));
  return found != folded_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace gputrain
