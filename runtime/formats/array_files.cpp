// The IDX and .npy formats.
#include <fcntl.h>
#include <fmt/format.h>
#include <zlib.h>

#include <map>
#include <memory>
#include <regex>

#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"
#include "runtime/formats/array.hpp"

namespace gputrain {
namespace {

// zlib passes a file that is not gzipped through as it is.
class Input {
 public:
  explicit Input(const fs::path& file) : name_(file.string()), file_(gzopen(file.c_str(), "rbe"), gzclose) {
    if (!file_)
      throw InputError(
          fmt::format("cannot read {}: {}\ncheck the path; in a config file it is relative to that file",
                      name_, errno_text()));
    gzbuffer(file_.get(), 1 << 18);
    std::error_code is_a_pipe;
    const std::uintmax_t size = fs::file_size(file, is_a_pipe);
    constexpr std::size_t best_compression = 1032;
    if (is_a_pipe) return;
    is_plain_ = gzdirect(file_.get()) != 0;
    most_bytes_ = size * (is_plain_ ? 1 : best_compression);
  }

  // Whatever a header claims, memory is reserved only for what the file could hold, and touched as that
  // arrives.
  std::vector<std::uint8_t> take(std::size_t count, const char* part) {
    constexpr std::size_t chunk = 1 << 22;
    std::vector<std::uint8_t> bytes;
    bytes.reserve(std::min(count, most_bytes_));
    while (bytes.size() < count) {
      const std::size_t start = bytes.size();
      bytes.resize(std::min(count, start + chunk));
      const int got = gzread(file_.get(), bytes.data() + start, static_cast<unsigned>(bytes.size() - start));
      if (got < 0) fail_as_damaged();
      if (start + got < bytes.size()) fail_as_truncated(part, start + got, count);
    }
    return bytes;
  }

  std::string take_text(std::size_t count) {
    const std::vector<std::uint8_t> bytes = take(count, "header");
    return {bytes.begin(), bytes.end()};
  }

  std::int64_t take_integer(int bytes, bool big_endian) {
    return static_cast<std::int64_t>(
        ElementType{ElementType::unsigned_integer, bytes, big_endian}.decode(take(bytes, "header").data()));
  }

  // Reading to the end also makes zlib verify its checksum.
  Array take_values(Array header, std::size_t map_from) {
    if (is_plain_ && most_bytes_ >= map_from) return map_values(std::move(header));
    header.bytes = take(checked_byte_count(header), "data");
    if (gzgetc(file_.get()) >= 0) fail_as_too_long(header);
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status != Z_OK) fail_as_damaged();
    return header;
  }

  [[noreturn]] void fail(const std::string& problem) const { throw InputError(name_ + " " + problem); }

 private:
  Array map_values(Array header) const {
    const auto header_bytes = static_cast<std::size_t>(gztell(file_.get()));
    const std::size_t claimed = checked_byte_count(header, false);
    if (most_bytes_ - header_bytes < claimed) fail_as_truncated("data", most_bytes_ - header_bytes, claimed);
    if (most_bytes_ - header_bytes > claimed) fail_as_too_long(header);
    header.mapped = std::make_shared<MappedFile>(MappedFile{
        SharedMemory::map_lazily(FileDescriptor(open(name_.c_str(), O_RDONLY | O_CLOEXEC))), header_bytes});
    return header;
  }

  [[noreturn]] void fail_as_truncated(const char* part, std::size_t found, std::size_t claimed) const {
    fail(fmt::format("is truncated: its {} ends after {} of {} bytes\ncopy or download it again", part, found,
                     claimed));
  }

  [[noreturn]] void fail_as_too_long(const Array& header) const {
    fail("holds more data than its shape " + header.shape_text() + " says\nsave it again, as one array");
  }

  [[noreturn]] void fail_as_damaged() const {
    int status = Z_OK;
    const std::string cause = gzerror(file_.get(), &status);
    fail(fmt::format("cannot be read: {}\ncheck the path, or copy the file again",
                     cause.substr(cause.rfind(": ") + 2)));
  }

  std::string name_;
  std::size_t most_bytes_ = 0;
  bool is_plain_ = false;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

std::optional<ElementType> npy_type(const std::string& descriptor) {
  std::smatch parts;
  if (!std::regex_match(descriptor, parts, std::regex("([<>|=]?)(b1|[ui][1248]|f[248])")))
    return std::nullopt;
  const std::string code = parts[2];
  const auto kind = code[0] == 'b'   ? ElementType::boolean
                    : code[0] == 'u' ? ElementType::unsigned_integer
                    : code[0] == 'i' ? ElementType::signed_integer
                                     : ElementType::floating;
  return ElementType{kind, code[1] - '0', parts[1] == ">"};
}

}  // namespace

Array read_idx(const fs::path& file, std::size_t map_from) {
  const std::map<int, ElementType> types{
      {0x08, {ElementType::unsigned_integer, 1, true}}, {0x09, {ElementType::signed_integer, 1, true}},
      {0x0b, {ElementType::signed_integer, 2, true}},   {0x0c, {ElementType::signed_integer, 4, true}},
      {0x0d, {ElementType::floating, 4, true}},         {0x0e, {ElementType::floating, 8, true}}};
  Input input(file);
  const std::vector<std::uint8_t> magic = input.take(4, "header");
  if (magic[0] != 0 || magic[1] != 0 || !types.contains(magic[2]))
    input.fail("is not an IDX file\nif it was downloaded, it may be an error page: download it again");
  Array header{.name = file.string(), .type = types.at(magic[2])};
  for (int axis = 0; axis < magic[3]; ++axis) header.dimensions.push_back(input.take_integer(4, true));
  return input.take_values(std::move(header), map_from);
}

Array read_npy(const fs::path& file, std::size_t map_from) {
  constexpr std::int64_t max_header_bytes = 4096;
  Input input(file);
  const std::string magic = input.take_text(8);
  if (magic.starts_with("PK"))
    input.fail("is a .npz or another zip archive\nsave each array by itself, with numpy.save");
  if (!magic.starts_with("\x93NUMPY") || magic[6] < 1 || magic[6] > 3)
    input.fail("is not a .npy file\nwrite it with numpy.save");
  const std::int64_t length = input.take_integer(magic[6] == 1 ? 2 : 4, false);
  if (length > max_header_bytes)
    input.fail(fmt::format("has a header of {} bytes, and the limit is {}\nsave a plain numeric array",
                           length, max_header_bytes));

  const std::string dictionary = input.take_text(length);
  const auto field = [&](const std::string& key, const std::string& pattern) {
    std::smatch found;
    if (!std::regex_search(dictionary, found, std::regex("['\"]" + key + "['\"]\\s*:\\s*" + pattern))) {
      input.fail("has no usable '" + key + "' in its header\nsave a plain numeric array, with numpy.save");
    }
    return found[1].str();
  };
  const std::string descriptor = field("descr", "['\"]([^'\"]*)['\"]");
  const std::optional<ElementType> type = npy_type(descriptor);
  if (!type)
    input.fail(
        fmt::format("holds values of type '{}', which are not plain numbers\nconvert them first, as with "
                    "array.astype('float32')",
                    printable(descriptor)));
  Array header{.name = file.string(),
               .type = *type,
               .fortran_order = field("fortran_order", "(True|False)") == "True"};
  for (const std::string& part : split(field("shape", "\\(([0-9L, ]*)\\)"), ',')) {
    const std::string digits = part.substr(0, part.find('L'));  // Python 2 wrote 60000L
    if (!trimmed(digits).empty())
      header.dimensions.push_back(parse_number<std::int64_t>(trimmed(digits)).value_or(0));
  }
  return input.take_values(std::move(header), map_from);
}

}  // namespace gputrain
