// Encodes protocol buffer messages, for ONNX models and TensorBoard events. Nothing needs to decode them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gputrain {

template <class T>
std::string raw_bytes(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Each method appends one field with the given field number. `single` writes a float, `real` a double, and
// `text` a string or bytes.
class Message {
 public:
  Message& integer(int field, std::int64_t value) { return tag(field, varint_wire).varint(value); }
  Message& single(int field, float value) { return tag(field, fixed32_wire).append(raw_bytes(value)); }
  Message& real(int field, double value) { return tag(field, fixed64_wire).append(raw_bytes(value)); }
  Message& nested(int field, const Message& value) { return text(field, value.bytes_); }
  Message& text(int field, std::string_view value) {
    return tag(field, length_delimited_wire).varint(value.size()).append(value);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  enum WireType { varint_wire = 0, fixed64_wire = 1, length_delimited_wire = 2, fixed32_wire = 5 };

  Message& tag(int field, WireType wire) { return varint(field << 3 | wire); }

  Message& varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
    return *this;
  }

  Message& append(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }

  std::string bytes_;
};

}  // namespace gputrain
