#include "runtime/formats/tensor_scan.hpp"

#include <sys/stat.h>

#include <chrono>
#include <cmath>
#include <cstring>
#include <mutex>
#include <thread>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/meter.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

constexpr std::uint64_t part_bytes = 16 << 20;    // Threads share out a large tensor in parts of this size.
constexpr std::uint64_t block_bytes = 256 << 10;  // A block stays in the core's cache between the checks.

std::mutex remembered_mutex;
KnownScans remembered_scans;

// A value is infinite or NaN if all bits of its exponent are set.
template <class Bits>
bool has_finite_exponents(std::span<const std::uint8_t> bytes, Bits exponent) {
  Bits found = 0;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[at], sizeof bits);
    found |= static_cast<Bits>((bits & exponent) == exponent);
  }
  return found == 0;
}

bool is_finite_as_float(const ElementType& type, std::span<const std::uint8_t> bytes) {
  if (type.kind == ElementType::brain_floating) return has_finite_exponents<std::uint16_t>(bytes, 0x7f80);
  if (type.kind != ElementType::floating) return true;
  if (type.bytes == 2) return has_finite_exponents<std::uint16_t>(bytes, 0x7c00);
  if (type.bytes == 4) return has_finite_exponents<std::uint32_t>(bytes, 0x7f800000);
  for (std::size_t at = 0; at < bytes.size(); at += type.bytes) {
    if (!std::isfinite(static_cast<float>(type.decode(&bytes[at])))) return false;
  }
  return true;
}

struct Part {
  std::size_t tensor = 0;
  std::uint64_t start = 0, size = 0;
  Checksum checksum;
  bool is_finite = true;

  void scan(const StoredTensor& stored) {
    std::vector<std::uint8_t> block;
    for (std::uint64_t done = 0; done < size; done += block.size()) {
      block.resize(std::min(block_bytes, size - done));
      stored.file->read_unchanged(stored.offset + start + done, std::as_writable_bytes(std::span(block)));
      checksum.add(std::as_bytes(std::span(block)));
      is_finite = is_finite && is_finite_as_float(stored.type, block);
    }
  }
};

}  // namespace

// Waits if the file has only just changed, since a further write could still get the same timestamp.
std::string identity_of(const StoredTensor& tensor) {
  using namespace std::chrono;
  constexpr milliseconds clock_tick(20);
  struct stat status {};
  if (fstat(tensor.file->descriptor(), &status) != 0)
    fail_to_read(fs::filesystem_error("", tensor.file->path(), {errno, std::generic_category()}));
  const nanoseconds changed = seconds(status.st_ctim.tv_sec) + nanoseconds(status.st_ctim.tv_nsec);
  if (abs(system_clock::now().time_since_epoch() - changed) < clock_tick)
    std::this_thread::sleep_for(clock_tick);
  return fmt::format("{:x} {:x} {:x} {:x} {:x}", status.st_dev, status.st_ino, changed.count(), tensor.offset,
                     tensor.bytes());
}

std::vector<TensorScan> scan_tensors(std::span<const StoredTensor> tensors) {
  const KnownScans known = known_scans();
  std::vector<std::string> identities;
  std::vector<Part> parts;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (known.contains(identities.emplace_back(identity_of(tensors[i])))) continue;
    for (std::uint64_t start = 0; start < tensors[i].bytes(); start += part_bytes)
      parts.push_back({i, start, std::min(part_bytes, tensors[i].bytes() - start)});
  }
  if (!parts.empty()) {
    Meter meter("checking the weights", parts.size());
    const auto scan = [&](std::size_t i) {
      parts[i].scan(tensors[parts[i].tensor]);
      meter.add(1);
    };
    nn::ThreadPool(usable_cpu_count()).for_each(parts.size(), scan).get();
  }
  std::vector<TensorScan> scans;
  KnownScans fresh;
  auto part = parts.begin();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (const auto found = known.find(identities[i]); found != known.end()) {
      scans.push_back(found->second);
      continue;
    }
    Checksum checksum;
    bool is_finite = true;
    for (; part != parts.end() && part->tensor == i; ++part) {
      checksum.append(part->checksum, part->size);
      is_finite = is_finite && part->is_finite;
    }
    scans.push_back({checksum.text(), is_finite});
    fresh[identities[i]] = scans.back();
  }
  remember_scans(std::move(fresh));
  return scans;
}

KnownScans known_scans() {
  const std::lock_guard lock(remembered_mutex);
  return remembered_scans;
}

// The bound is for host programs that load one model after another.
void remember_scans(KnownScans scans) {
  constexpr std::size_t most_remembered = 10'000;
  const std::lock_guard lock(remembered_mutex);
  if (!scans.empty() && remembered_scans.size() > most_remembered) remembered_scans.clear();
  remembered_scans.merge(scans);
}

}  // namespace gputrain
