// What the consoles need to know about stderr. The public header train.hpp declares print_progress.
#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "runtime/base/posix.hpp"

namespace gputrain::terminal {

struct Size {
  int width = 80, height = 24;
};

inline bool is_attached() { return isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb"; }

inline Size size() {
  winsize window{};
  const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  return is_known ? Size{window.ws_col, window.ws_row} : Size{};
}

// Write errors are ignored, because a closed or full stderr is no reason to end a run.
inline void print(const std::string& text) { std::fputs(text.c_str(), stderr); }

// Prints a line in the place of any progress bar, which is soon drawn again.
void print_line(const std::string& text);

}  // namespace gputrain::terminal
