#include "runtime/formats/text_file.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>
#include <iconv.h>

#include <algorithm>
#include <memory>

#include "runtime/base/text.hpp"
#include "runtime/formats/gzip.hpp"

namespace gputrain {
namespace {

constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

using Converter = std::unique_ptr<void, int (*)(iconv_t)>;

// Returns null for an unknown encoding.
Converter open_converter(const std::string& from) {
  // People bring these two names from Python.
  const std::string name = lowercase(from) == "latin-1"     ? "latin1"
                           : lowercase(from) == "utf-8-sig" ? "UTF-8"
                                                            : from;
  iconv_t converter = iconv_open("UTF-8", name.c_str());
  return {reinterpret_cast<std::intptr_t>(converter) == -1 ? nullptr : converter, iconv_close};
}

std::optional<std::string> encoding_by_mark(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return "UTF-16";
  return bytes.starts_with(utf8_mark) ? std::optional("UTF-8") : std::nullopt;
}

struct Converted {
  std::string text;  // In UTF-8. It ends before the first byte that is not text in the encoding.
  bool is_complete = false;
};

Converted convert(std::string bytes, const std::string& encoding) {
  const Converter converter = open_converter(encoding);
  std::string text;
  char* in = bytes.data();
  std::size_t unread = bytes.size();
  std::vector<char> block(1 << 16);
  for (bool has_more = converter != nullptr; has_more;) {
    char* out = block.data();
    std::size_t room = block.size();
    has_more = iconv(converter.get(), &in, &unread, &out, &room) == SIZE_MAX && errno == E2BIG;
    // Some encodings hold back their last letter, in case an accent follows it.
    if (!has_more) iconv(converter.get(), nullptr, nullptr, &out, &room);
    text.append(block.data(), out);
  }
  return {std::move(text), unread == 0};
}

}  // namespace

std::string read_unpacked(const fs::path& file, std::string_view what, std::size_t max_bytes) {
  const auto check_size = [&](std::int64_t size) {
    if (size > static_cast<std::int64_t>(max_bytes))
      throw InputError(fmt::format("cannot read {} {}: it is larger than the limit of {}\nuse a part of it",
                                   what, file.string(), human_bytes(max_bytes)));
  };
  const std::int64_t size = FileStamp::of(file).size;
  check_size(size);
  UnpackingReader input(file, what);
  std::string bytes;
  bytes.reserve(std::max<std::int64_t>(size, 0));
  std::vector<char> block(1 << 18);
  while (const std::size_t count = input.read(std::as_writable_bytes(std::span(block)))) {
    bytes.append(block.data(), count);
    check_size(std::ssize(bytes));
  }
  return bytes;
}

bool is_known_encoding(const std::string& name) {
  // iconv takes an empty name for the locale's encoding, and a suffix like //IGNORE for leave to lose text.
  return !name.empty() && name.find('/') == std::string::npos && open_converter(name) != nullptr;
}

bool is_utf8(const std::string& bytes) { return convert(bytes, "UTF-8").is_complete; }

std::string to_utf8(const fs::path& file, std::string bytes, const std::optional<std::string>& encoding,
                    std::string_view usual_format, bool is_only_file) {
  const std::string from = encoding_by_mark(bytes).value_or(encoding.value_or("UTF-8"));
  const auto [text, is_complete] = convert(std::move(bytes), from);
  if (const std::size_t null = text.find('\0'); !is_complete || null != std::string::npos) {
    const char* likely = null < 4 ? (null == 0 ? "utf-16be" : "utf-16le") : "cp1252";
    throw InputError(
        fmt::format("{} is not text in {}, from line {} on\nsave it as {}, {}", file.string(), from,
                    std::ranges::count(std::string_view(text).substr(0, null), '\n') + 1, usual_format,
                    is_only_file ? fmt::format("or name its encoding, as in --set data.encoding={}", likely)
                                 : fmt::format("or convert it, as with iconv -f {} -t {}", likely, from)));
  }
  return text.starts_with(utf8_mark) ? text.substr(utf8_mark.size()) : text;
}

}  // namespace gputrain
