// Writes protocol buffers, which is all that ONNX and TensorBoard need of them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gputrain {

class Message {
 public:
  Message& integer(int field, std::int64_t value) { return tag(field, varint_wire).varint(value); }
  Message& single(int field, float value) { return tag(field, fixed32_wire).raw(value); }
  Message& real(int field, double value) { return tag(field, fixed64_wire).raw(value); }
  Message& nested(int field, const Message& value) { return text(field, value.bytes_); }
  Message& text(int field, std::string_view value) {
    tag(field, sized_wire).varint(value.size()).bytes_ += value;
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  enum Wire { varint_wire = 0, fixed64_wire = 1, sized_wire = 2, fixed32_wire = 5 };

  Message& tag(int field, Wire wire) { return varint(field << 3 | wire); }

  Message& varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
    return *this;
  }

  template <class T>
  Message& raw(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }

  std::string bytes_;
};

}  // namespace gputrain
