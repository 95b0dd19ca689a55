// Remembers the sets of GPUs whose peer-to-peer transfers have failed, so that later runs need not find that
// out again.
#pragma once

#include <gputrain/devices.hpp>

#include <algorithm>
#include <fstream>

#include "runtime/base/files.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {

// The file has a line of UUIDs for each set.
inline fs::path broken_links_file() {
  const std::optional<fs::path> folder = xdg_folder("XDG_CACHE_HOME", ".cache");
  return folder ? *folder / "no-peer-to-peer.txt" : fs::path();
}

// Returns whether the plan has all GPUs of such a set.
inline bool has_broken_links(const Plan& plan) {
  const auto is_planned = [&](const std::string& uuid) {
    return std::ranges::any_of(plan.ranks,
                               [&](const RankPlan& rank) { return rank.gpu && rank.gpu->uuid == uuid; });
  };
  std::ifstream file(broken_links_file());
  for (std::string line; std::getline(file, line);) {
    if (std::ranges::all_of(split(trimmed(line), ' '), is_planned)) return true;
  }
  return false;
}

// A cache that cannot be written only costs the next run its first attempt.
inline void remember_broken_links(const Plan& plan) {
  std::string line;
  for (const RankPlan& rank : plan.ranks) line += rank.gpu->uuid + " ";
  std::error_code ignored;
  fs::create_directories(broken_links_file().parent_path(), ignored);
  std::ofstream(broken_links_file(), std::ios::app) << line + "\n";
}

}  // namespace gputrain
