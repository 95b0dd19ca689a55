// Stands in for the other ranks of a run, for `gputrain bench --emulate`. It exchanges nothing.
#pragma once

#include <functional>
#include <utility>

#include "runtime/comm/messages.hpp"

namespace gputrain {

class EmulatedCollective : public nn::Collective {
 public:
  // Keeps the device as busy as that exchange would.
  using Occupy = std::function<void(const nn::Link&, const nn::ExchangeSpec&, void* values, void* stream)>;

  EmulatedCollective(const Emulation& emulation, Occupy occupy)
      : emulation_(emulation), occupy_(std::move(occupy)) {}

  void exchange(const nn::ExchangeSpec& spec, void* values, void* stream) override {
    if (!emulation_.is_instant) occupy_(emulation_.link, spec, values, stream);
  }
  double gb_per_s() const override { return emulation_.link.gb_per_s; }

 private:
  Emulation emulation_;
  Occupy occupy_;
};

}  // namespace gputrain
