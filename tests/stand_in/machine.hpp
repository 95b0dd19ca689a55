// The machine that the stand-in libraries simulate. $STAND_IN_MACHINE names a file with one line per GPU, in
// nvidia-smi's order: UUID, PCI bus, multiprocessor count, state and name. The state is ok, lost, busy,
// display, mig, or one of these:
//   hosted      The probe's parent process uses the GPU.
//   remote      A small process both draws and computes on it, as a remote desktop does.
//   simulating  A large process does both.
//   virtual     The driver reserves 3 GiB, as on a vGPU.
//   integrated  It shares the host's memory, and reports no memory and a link of one lane, as the GB10 does.
#pragma once

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

namespace stand_in {

struct Card {
  std::string uuid;
  int bus = 0, multiprocessors = 0;
  std::string state, name;
};

inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

inline std::vector<Card> read_machine() {
  std::ifstream file(variable("STAND_IN_MACHINE"));
  std::vector<Card> cards;
  for (Card card; std::getline(file >> card.uuid >> card.bus >> card.multiprocessors >> card.state >> std::ws,
                               card.name);)
    cards.push_back(card);
  return cards;
}

inline int copy_text(const std::string& text, char* to, unsigned size) {
  to[text.copy(to, size - 1)] = '\0';
  return 0;
}

}  // namespace stand_in
