#include "runtime/formats/array.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gputrain/errors.hpp>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

// Converts an IEEE 754 half-precision value.
double decode_half(std::uint64_t bits) {
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  const double special = fraction == 0 ? INFINITY : NAN;
  const double magnitude = exponent == 31  ? special
                           : exponent == 0 ? std::ldexp(fraction, -24)
                                           : std::ldexp(1024 + fraction, exponent - 25);
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

}  // namespace

double ElementType::decode(const std::uint8_t* element) const {
  std::uint64_t bits = 0;
  for (int i = 0; i < bytes; ++i) bits = bits << 8 | element[big_endian ? i : bytes - 1 - i];
  const int unused_bits = 64 - 8 * bytes;
  switch (kind) {
    case boolean:
      return bits != 0 ? 1 : 0;
    case unsigned_integer:
      return static_cast<double>(bits);
    case signed_integer:
      return static_cast<double>(static_cast<std::int64_t>(bits << unused_bits) >> unused_bits);
    case brain_floating:
      return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16));
    case floating:
      break;
  }
  if (bytes == 2) return decode_half(bits);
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

}  // namespace gputrain
