// Reads stored tensors once, in their stored type, for all the checks that come before they are loaded.
#pragma once

#include "runtime/formats/safetensors.hpp"

namespace gputrain {

struct TensorScan {
  std::string checksum;  // The CRC-32 of the stored bytes.
  bool is_finite = true;
};

// Returns a text that differs, on this machine, for other bytes of a file and for another state of it.
std::string identity_of(const StoredTensor& tensor);

// Reads on all cores, but only the tensors that this process has not scanned since their file last changed.
// Throws InputError.
std::vector<TensorScan> scan_tensors(std::span<const StoredTensor> tensors);

// A launcher hands what it has scanned to the workers that load the weights.
using KnownScans = std::map<std::string, TensorScan>;
KnownScans known_scans();
void remember_scans(KnownScans scans);

}  // namespace gputrain
