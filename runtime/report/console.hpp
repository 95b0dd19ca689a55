// Console prints a run's events on stderr: a progress bar on a terminal, and plain lines anywhere else.
#pragma once

#include <gputrain/train.hpp>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "runtime/base/posix.hpp"
#include "runtime/base/stopwatch.hpp"

namespace gputrain {

// What the consoles need to know about stderr.
namespace terminal {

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

}  // namespace terminal

class Console {
 public:
  ~Console();

  void show(const Started& started);
  void show(const Note& note);
  void show(const Progress& progress);
  void show(const Validation& validation);

 private:
  void print_above_bar(const std::string& text) const;

  bool is_terminal_ = terminal::is_attached();
  Started run_;
  std::string bar_;                       // The progress line that is on the screen, if any.
  std::optional<Stopwatch> since_shown_;  // The time since progress was last printed.
};

}  // namespace gputrain
