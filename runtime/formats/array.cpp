// Reads arrays from IDX files (the format of MNIST) and from NumPy's .npy files.
#include "runtime/formats/array.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <gputrain/errors.hpp>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <numeric>
#include <regex>

#include "nn/core/half.hpp"
#include "runtime/base/text.hpp"
#include "runtime/formats/foreign_files.hpp"
#include "runtime/formats/gzip.hpp"

namespace gputrain {
namespace {

class ArrayFileReader {
 public:
  explicit ArrayFileReader(const fs::path& file) : name_(file.string()), file_(file, "the array") {
    std::error_code is_a_pipe;
    const std::uintmax_t size = fs::file_size(file, is_a_pipe);
    constexpr std::size_t max_compression_ratio = 1032;  // Deflate cannot compress by more than this factor.
    if (is_a_pipe) return;
    is_uncompressed_ = !file_.is_gzipped();
    max_bytes_ = size * (is_uncompressed_ ? 1 : max_compression_ratio);
  }

  // Reads exactly `count` bytes. `part` names them in error messages. A damaged header can claim any size, so
  // no more memory is reserved than the file could hold, and it is touched only as data arrives.
  std::vector<std::uint8_t> read_bytes(std::size_t count, const char* part) {
    constexpr std::size_t chunk = 1 << 22;
    std::vector<std::uint8_t> bytes;
    bytes.reserve(std::min(count, max_bytes_));
    while (bytes.size() < count) {
      const std::size_t start = bytes.size();
      bytes.resize(std::min(count, start + chunk));
      const std::size_t got = file_.read(std::as_writable_bytes(std::span(bytes).subspan(start)));
      bytes_read_ += got;
      if (start + got < bytes.size()) fail_as_truncated(part, start + got, count);
    }
    return bytes;
  }

  std::string read_text(std::size_t count) {
    const std::vector<std::uint8_t> bytes = read_bytes(count, "header");
    return {bytes.begin(), bytes.end()};
  }

  std::int64_t read_integer(int bytes, bool big_endian) {
    return static_cast<std::int64_t>(ElementType{ElementType::unsigned_integer, bytes, big_endian}.decode(
        read_bytes(bytes, "header").data()));
  }

  // Returns `header` with its data read or mapped. Reading to the end of the file makes zlib verify its
  // checksum.
  Array read_values(Array header, std::size_t min_mapped_bytes) {
    if (is_uncompressed_ && max_bytes_ >= min_mapped_bytes) return map_values(std::move(header));
    header.bytes = read_bytes(checked_byte_count(header), "data");
    if (std::byte more{}; file_.read({&more, 1}) > 0) fail_as_too_long(header);
    return header;
  }

  [[noreturn]] void fail(const std::string& problem) const { throw InputError(name_ + " " + problem); }

 private:
  Array map_values(Array header) const {
    const std::size_t header_bytes = bytes_read_;
    const std::size_t claimed = checked_byte_count(header, false);
    if (max_bytes_ - header_bytes < claimed) fail_as_truncated("data", max_bytes_ - header_bytes, claimed);
    if (max_bytes_ - header_bytes > claimed) fail_as_too_long(header);
    SharedMemory memory = SharedMemory::map_lazily(FileDescriptor(open(name_.c_str(), O_RDONLY | O_CLOEXEC)));
    const FileStamp stamp = FileStamp::of(memory.descriptor());
    header.mapped = std::make_shared<MappedFile>(MappedFile{std::move(memory), header_bytes, stamp});
    return header;
  }

  [[noreturn]] void fail_as_truncated(const char* part, std::size_t found, std::size_t claimed) const {
    fail(fmt::format("is truncated: its {} ends after {} of {} bytes\ncopy or download it again", part, found,
                     claimed));
  }

  [[noreturn]] void fail_as_too_long(const Array& header) const {
    fail("holds more data than its shape " + nn::format_dims(header.dimensions) +
         " says\nsave it again, as one array");
  }

  std::string name_;
  std::size_t max_bytes_ = 0;  // An upper bound on the uncompressed size; 0 for a pipe.
  bool is_uncompressed_ = false;
  std::size_t bytes_read_ = 0;
  UnpackingReader file_;
};

// Parses a NumPy type descriptor such as "<f4". Returns nothing unless the type is a plain number.
std::optional<ElementType> parse_npy_type(const std::string& descriptor) {
  std::smatch parts;
  if (!std::regex_match(descriptor, parts, std::regex("([<>|=]?)(b1|[ui][1248]|f[248])")))
    return std::nullopt;
  const std::string code = parts[2];
  // The letters are listed in the order of ElementType::Kind.
  const auto kind = static_cast<ElementType::Kind>(std::string_view("buif").find(code[0]));
  return ElementType{kind, code[1] - '0', parts[1] == ">"};
}

// Says what an array of another type holds, and how to turn that into numbers.
std::string describe_other_type(const std::string& descriptor) {
  const std::string number_labels =
      "to number class labels, save numpy.unique(array, return_inverse=True)[1]";
  const auto is_kind = [&](const char* letters) {
    return descriptor.find_first_of(letters) != std::string::npos;
  };
  if (is_kind("US")) return "holds text, not plain numbers\n" + number_labels;
  if (is_kind("O"))
    return "holds Python objects, not plain numbers\nif they are numbers, save array.astype('float32'); " +
           number_labels;
  return fmt::format("holds values of type '{}', which are not plain numbers\n{}", printable(descriptor),
                     is_kind("c") ? "save their magnitudes, or their real and imaginary parts as channels"
                                  : "convert them first, as with array.astype('float64')");
}

NpyHeader parse_npy_header(const fs::path& file, ArrayFileReader& input) {
  constexpr std::int64_t max_header_bytes = 4096;
  const std::string magic = input.read_text(8);
  if (!magic.starts_with("\x93NUMPY") || magic[6] < 1 || magic[6] > 3)
    input.fail("is not a .npy file\nwrite it with numpy.save; for a table, set data.format to csv");
  const std::int64_t length = input.read_integer(magic[6] == 1 ? 2 : 4, false);
  if (length > max_header_bytes)
    input.fail(fmt::format("has a header of {} bytes, and the limit is {}\nsave a plain numeric array",
                           length, max_header_bytes));

  const std::string dictionary = input.read_text(length);
  const auto field = [&](const std::string& key, const std::string& pattern) {
    std::smatch found;
    if (!std::regex_search(dictionary, found, std::regex("['\"]" + key + "['\"]\\s*:\\s*" + pattern))) {
      input.fail("has no usable '" + key + "' in its header\nsave a plain numeric array, with numpy.save");
    }
    return found[1].str();
  };
  const std::string descriptor = field("descr", "['\"]([^'\"]*)['\"]");
  const std::optional<ElementType> type = parse_npy_type(descriptor);
  if (!type) input.fail(describe_other_type(descriptor));
  Array header{.name = file.string(),
               .type = *type,
               .fortran_order = field("fortran_order", "(True|False)") == "True"};
  for (const std::string& part : split(field("shape", "\\(([0-9L, ]*)\\)"), ',')) {
    const std::string digits = part.substr(0, part.find('L'));  // Python 2 wrote sizes like 60000L.
    if (!trimmed(digits).empty())
      header.dimensions.push_back(parse_number<std::int64_t>(trimmed(digits)).value_or(0));
  }
  return {std::move(header), (magic[6] == 1 ? 10 : 12) + length};
}

}  // namespace

double ElementType::decode(const std::uint8_t* element) const {
  std::uint64_t bits = 0;
  for (int i = 0; i < bytes; ++i) bits = bits << 8 | element[big_endian ? i : bytes - 1 - i];
  const int unused_bits = 64 - 8 * bytes;
  if (kind == boolean) return bits != 0 ? 1 : 0;
  if (kind == unsigned_integer) return static_cast<double>(bits);
  if (kind == signed_integer)
    return static_cast<double>(static_cast<std::int64_t>(bits << unused_bits) >> unused_bits);
  if (bytes == 2) {
    float value = 0;
    nn::from_half(std::array{static_cast<std::uint16_t>(bits)},
                  kind == floating ? nn::DType::f16 : nn::DType::bf16, {&value, 1});
    return value;
  }
  return bytes == 4 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits)) : std::bit_cast<double>(bits);
}

std::int64_t Array::size() const {
  return std::accumulate(dimensions.begin(), dimensions.end(), std::int64_t{1}, std::multiplies{});
}

std::vector<std::int64_t> Array::strides() const {
  std::vector<std::int64_t> result(dimensions.size());
  std::int64_t stride = 1;
  for (std::size_t i = 0; i < dimensions.size(); ++i) {
    const std::size_t axis = fortran_order ? i : dimensions.size() - 1 - i;
    result[axis] = stride;
    stride *= dimensions[axis];
  }
  return result;
}

void Array::check_unchanged() const {
  if (mapped && FileStamp::of(mapped->memory.descriptor()).digest() != mapped->stamp.digest())
    fail_as_changed(name);
}

std::string format_npy_header(std::string_view type, const nn::Dims& shape) {
  constexpr std::string_view magic_version_and_length("\x93NUMPY\1\0\x76\0", 10);
  return fmt::format("{}{:<117}\n", magic_version_and_length,
                     fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", type,
                                 fmt::join(shape, ", "), shape.size() == 1 ? "," : ""));
}

std::size_t checked_byte_count(const Array& header, bool in_memory) {
  const auto fail = [&](const std::string& problem) {
    throw InputError(
        fmt::format("{} has the shape {}, {}", header.name, nn::format_dims(header.dimensions), problem));
  };
  if (header.dimensions.empty() || std::ranges::min(header.dimensions) < 1)
    fail("which holds no samples\nthe first axis must count the samples");
  double bytes = header.type.bytes;
  for (const std::int64_t dimension : header.dimensions) bytes *= static_cast<double>(dimension);
  const double memory =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (in_memory && bytes > memory)
    fail(
        fmt::format("which is {}, and this machine has {}\nif the file is not damaged, unpack it, so that it "
                    "can be streamed",
                    human_bytes(bytes), human_bytes(memory)));
  const auto samples = static_cast<double>(header.samples());
  if (samples >= 0x1p31 || bytes / header.type.bytes / samples >= 0x1p31)
    fail("and the limit is 2^31 samples of 2^31 values\nuse a part of it");
  if (bytes >= 0x1p62) fail("which no file holds\nsave it again");
  return static_cast<std::size_t>(bytes);
}

Array read_idx(const fs::path& file, std::size_t min_mapped_bytes) {
  const std::map<int, ElementType> types{
      {0x08, {ElementType::unsigned_integer, 1, true}}, {0x09, {ElementType::signed_integer, 1, true}},
      {0x0b, {ElementType::signed_integer, 2, true}},   {0x0c, {ElementType::signed_integer, 4, true}},
      {0x0d, {ElementType::floating, 4, true}},         {0x0e, {ElementType::floating, 8, true}}};
  ArrayFileReader input(file);
  const std::vector<std::uint8_t> magic = input.read_bytes(4, "header");
  // The magic number is two zero bytes, the element type and the number of axes.
  if (magic[0] != 0 || magic[1] != 0 || !types.contains(magic[2]))
    input.fail("is not an IDX file\nif it was downloaded, it may be an error page: download it again");
  Array header{.name = file.string(), .type = types.at(magic[2])};
  for (int axis = 0; axis < magic[3]; ++axis) header.dimensions.push_back(input.read_integer(4, true));
  return input.read_values(std::move(header), min_mapped_bytes);
}

Array read_npy(const fs::path& file, std::size_t min_mapped_bytes) {
  refuse_foreign_file(file);
  ArrayFileReader input(file);
  return input.read_values(parse_npy_header(file, input).array, min_mapped_bytes);
}

NpyHeader read_npy_header_of(const fs::path& file) {
  refuse_foreign_file(file);
  ArrayFileReader input(file);
  return parse_npy_header(file, input);
}

}  // namespace gputrain
