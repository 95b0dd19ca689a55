// The protobuf field numbers in this file are those of TensorBoard's event.proto and summary.proto.
#include "runtime/formats/event_file.hpp"

#include <fmt/format.h>

#include <bit>
#include <chrono>

#include "runtime/base/files.hpp"
#include "runtime/formats/protobuf.hpp"

namespace gputrain {
namespace {

// Returns the masked CRC-32C that TFRecord files use. zlib's CRC has a different polynomial.
std::string record_checksum(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<std::uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78U;
  }
  return raw_bytes(std::rotr(~crc, 15) + 0xa282ead8U);
}

// Adds the wall time and step to an event, and frames it as a TFRecord.
std::string event_record(std::int64_t step, Message event) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string& data = event.real(1, now.count()).integer(2, step).bytes();
  const std::string length = raw_bytes<std::uint64_t>(data.size());
  return length + record_checksum(length) + data + record_checksum(data);
}

}  // namespace

// TensorBoard reads files in the order of their names. The names have a serial number instead of the usual
// timestamp, because the clocks of nodes differ.
EventFile::EventFile(const fs::path& folder, std::int64_t first_step) {
  for (int number = 1; path_.empty() || fs::exists(path_); ++number)
    path_ = folder / fmt::format("events.out.tfevents.{:06}", number);
  constexpr int session_start = 1;
  append_to_file(path_,
                 event_record(0, Message().text(3, "brain.Event:2")) +
                     event_record(first_step, Message().nested(7, Message().integer(1, session_start))));
}

void EventFile::append(std::int64_t step, const std::string& prefix,
                       const std::map<std::string, double>& scalars) const {
  Message summary;
  for (const auto& [name, value] : scalars)
    summary.nested(1, Message().text(1, prefix + name).single(2, static_cast<float>(value)));
  append_to_file(path_, event_record(step, Message().nested(5, summary)));
}

}  // namespace gputrain
