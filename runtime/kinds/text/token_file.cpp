#include "runtime/kinds/text/token_file.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/base/text.hpp"
#include "runtime/formats/foreign_files.hpp"

namespace gputrain {
namespace {

constexpr const char* what = "the tokens";

// Tokens of 32 bits that are read in 16 have 0 or a small number in every second place, which no text has.
bool looks_like_32_bits(const InputFile& input) {
  std::vector<std::uint32_t> words(std::min<std::uint64_t>(input.size() / 4, 4096));
  input.read(0, std::as_writable_bytes(std::span(words)));
  const auto has_zero_half = [](std::uint32_t word) { return word >> 16 == 0; };
  const bool are_small = words.size() >= 16 && std::ranges::max(words) < 1 << 20;
  return input.size() % 4 == 0 && are_small && std::ranges::max(words) > 0 &&
         (std::ranges::all_of(words, has_zero_half) ||
          std::ranges::any_of(words, [](std::uint32_t word) { return (word & 0xffff) >= 256; }));
}

}  // namespace

TokenFile::TokenFile(fs::path path) : path_(std::move(path)), stamp_(FileStamp::of(path_)) {
  const InputFile input(path_, what);
  const std::string start = input.read_string(0, 6);
  if (start.starts_with("\x1f\x8b\x08")) fail("is gzipped, and tokens are read in any order\nunpack it");
  if (start == "\x93NUMPY" || lowercase(path_.extension().string()) == ".npy") {
    read_npy_header();
  } else if (lowercase(path_.extension().string()) == ".bin") {
    read_bin_header(input);
  } else {
    refuse_foreign_file(path_);
    fail(
        "is neither a .npy nor a .bin file\nfor text, use data.format: text; save tokens with numpy.save, as "
        "one array of integers");
  }
}

void TokenFile::read_npy_header() {
  const NpyHeader header = read_npy_header_of(path_);
  const nn::Dims& shape = header.array.dimensions;
  if (std::ranges::count(shape, 1) + 1 < std::ssize(shape) || shape.empty())
    fail(fmt::format(
        "has the shape {}, and tokens have one axis\nsave array.ravel(), or the documents one after another",
        nn::format_dims(shape)));
  type_ = header.array.type;
  if (type_.kind != ElementType::signed_integer && type_.kind != ElementType::unsigned_integer)
    fail("does not hold integers\nif its numbers are tokens, save array.astype('int32')");
  size_ = header.array.size();
  header_bytes_ = header.bytes;
  if ((stamp_.size - header_bytes_) / type_.bytes != size_)
    fail(fmt::format("holds {} tokens, and its header says {}\ncopy it again",
                     (stamp_.size - header_bytes_) / type_.bytes, size_));
}

// llm.c starts a file with 256 numbers: a magic one, a version and the count. nanoGPT writes only the tokens.
void TokenFile::read_bin_header(const InputFile& input) {
  constexpr std::uint32_t magic_of_16_bits = 20'240'520;
  constexpr std::uint32_t magic_of_32_bits = 20'240'801;
  std::array<std::uint32_t, 256> header{};
  if (input.size() >= sizeof header) input.read(0, std::as_writable_bytes(std::span(header)));
  const bool has_header = header[0] == magic_of_16_bits || header[0] == magic_of_32_bits;
  header_bytes_ = has_header ? sizeof header : 0;
  type_.bytes = header[0] == magic_of_32_bits ? 4 : 2;
  size_ = (stamp_.size - header_bytes_) / type_.bytes;
  if (has_header && size_ != header[2])
    fail(fmt::format("holds {} tokens, and its header says {}\ncopy it again", size_, header[2]));
  if (has_header) return;
  if (stamp_.size % 2 != 0 || looks_like_32_bits(input))
    fail(
        "has no header, and does not seem to hold tokens of 16 bits as nanoGPT's files do\nsave the tokens "
        "with numpy.save, which records their type");
}

void TokenFile::read(std::int64_t first, std::span<int> tokens, int vocabulary) const {
  if (FileStamp::of(path_).digest() != stamp_.digest()) fail_as_changed(path_);
  std::vector<std::uint8_t> bytes(tokens.size() * type_.bytes);
  InputFile(path_, what).read(header_bytes_ + first * type_.bytes, std::as_writable_bytes(std::span(bytes)));
  // The cache of text holds this type, which needs no decoding.
  const bool is_int =
      type_.kind == ElementType::signed_integer && type_.bytes == sizeof(int) && !type_.big_endian;
  if (is_int) std::memcpy(tokens.data(), bytes.data(), bytes.size());
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const double token = is_int ? tokens[i] : type_.decode(&bytes[i * type_.bytes]);
    if (token < 0 || token >= vocabulary)
      fail(fmt::format(
          "has the token {:.0f} at index {}, and the vocabulary has the tokens 0 to {}\nuse the model's own "
          "tokenizer; a new run from scratch may instead raise vocab_size or data.classes",
          token, first + i, vocabulary - 1));
    tokens[i] = static_cast<int>(token);
  }
}

void TokenFile::fail(const std::string& problem) const { throw InputError(path_.string() + " " + problem); }

TokenWriter::TokenWriter(fs::path path, fs::perms permissions)
    : path_(std::move(path)),
      staged_as_(own_staging_name(path_)),
      staged_(staged_as_, permissions),
      buffer_(format_npy_header("<i4", {0})) {}

void TokenWriter::append(std::span<const int> tokens) {
  buffer_.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  count_ += std::ssize(tokens);
  if (buffer_.size() > 1 << 20) staged_.append(std::exchange(buffer_, {}));
}

void TokenWriter::commit() {
  staged_.append(buffer_);
  staged_.overwrite(0, format_npy_header("<i4", {count_}));
  staged_.finish();
  commit_file(path_, staged_as_);
}

}  // namespace gputrain
