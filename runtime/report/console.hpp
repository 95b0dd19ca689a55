// Console prints a run's events on stderr: a progress bar on a terminal, and plain lines anywhere else.
#pragma once

#include <gputrain/train.hpp>

#include "runtime/base/stopwatch.hpp"

namespace gputrain {

class Console {
 public:
  Console();
  ~Console();

  void show(const Started& started);
  void show(const Note& note);
  void show(const Progress& progress);
  void show(const Validation& validation);

 private:
  void print_above_bar(const std::string& text) const;

  bool is_terminal_;
  Started run_;
  std::string bar_;                       // The progress line that is on the screen, if any.
  std::optional<Stopwatch> since_shown_;  // The time since progress was last printed.
};

}  // namespace gputrain
