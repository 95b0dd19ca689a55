// The ways to name GPUs, such as `1-3`, `cuda:0` or `name:A100`, and which GPUs each one means.
#pragma once

#include <gputrain/devices.hpp>

#include "runtime/config/settings.hpp"

namespace gputrain {

struct Selector {
  enum Kind { index, cuda_ordinal, uuid, pci, name, all, automatic };

  Kind kind = index;
  int number = 0;     // the index, the ordinal, or how many `auto` wants
  std::string value;  // the UUID's start, the address or a part of the name, in lower case
  std::string text;   // as typed

  // Some stand for whichever allowed GPUs fit, the others for one card.
  bool is_group() const { return kind == name || kind == all; }
  bool matches(const Gpu& gpu) const;
};

// With ranges and pools expanded. Throws InputError.
std::vector<Selector> parse_selectors(const Selectors& texts, const Pools& pools);

}  // namespace gputrain
