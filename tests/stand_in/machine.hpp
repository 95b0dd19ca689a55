// The machine that the stand-in libraries simulate. $STAND_IN_MACHINE names a file with one line per GPU, in
// nvidia-smi's order: UUID, PCI bus, multiprocessor count, state and name. The state is ok, lost, busy,
// display, mig, or one of these:
//   hosted      The probe's parent process uses the GPU.
//   remote      A small process both draws and computes on it, as a remote desktop does.
//   simulating  A large process does both.
//   virtual     The driver reserves 3 GiB, as on a vGPU.
//   integrated  It shares the host's memory, and reports no memory and a link of one lane, as the GB10 does.
//   hung        It looks well, and opening it never returns.
//   cooling     A program has just ended, and its load is still reported.
//   contained   A small program computes on it, from a container whose processes NVML does not list.
//   doomed      It is lost when a worker is about to open it.
//   denied      A cgroup keeps it from this process.
//   small       It has 2 GiB instead of 16.
// A file named like the machine's, with .state-UUID added, replaces that GPU's state.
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

  unsigned long long bytes() const { return (state == "small" ? 2ULL : 16ULL) << 30; }
};

inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

inline std::string state_file(const std::string& uuid) {
  return variable("STAND_IN_MACHINE") + ".state-" + uuid;
}

inline std::vector<Card> read_machine() {
  std::ifstream file(variable("STAND_IN_MACHINE"));
  std::vector<Card> cards;
  for (Card card; std::getline(file >> card.uuid >> card.bus >> card.multiprocessors >> card.state >> std::ws,
                               card.name);)
    cards.push_back(card);
  for (Card& card : cards) std::ifstream(state_file(card.uuid)) >> card.state;
  return cards;
}

inline int copy_text(const std::string& text, char* to, unsigned size) {
  to[text.copy(to, size - 1)] = '\0';
  return 0;
}

}  // namespace stand_in
