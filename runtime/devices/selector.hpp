// Parses GPU selectors, such as `1-3`, `cuda:0` or `name:A100`, and matches them against GPUs.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/config/settings.hpp"

namespace gputrain {

struct Selector {
  enum Kind { index, cuda_ordinal, uuid, pci, name, all, automatic };

  Kind kind = index;
  int number = 0;     // The index, the CUDA ordinal, or the fewest GPUs that `auto` takes.
  std::string value;  // A UUID prefix, a PCI address or part of a name, in lower case.
  std::string text;   // The selector as the user wrote it.
  int most = 0;       // The most GPUs that `auto` takes.

  // Returns whether the selector may match several GPUs. Any other selector that does so is ambiguous.
  bool is_group() const { return kind == name || kind == all; }
  bool matches(const Gpu& gpu) const;
};

// Parses selectors, expanding ranges and pools. Throws InputError.
std::vector<Selector> parse_selectors(const Selectors& texts, const Pools& pools);

}  // namespace gputrain
