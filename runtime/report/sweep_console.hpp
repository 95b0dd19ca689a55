// SweepConsole prints a sweep's events on stderr: a live line for each run on a terminal, and plain lines
// anywhere else.
#pragma once

#include <gputrain/sweep.hpp>

#include <set>

#include "runtime/base/files.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/report/console.hpp"

namespace gputrain {

class SweepConsole {
 public:
  ~SweepConsole();

  void show(const fs::path& folder, const Event& event);
  void show(const ComparedRun& run);

 private:
  struct Line {
    fs::path folder;
    Started run;
    std::string place, state = "waiting";
    Stopwatch since_printed;
  };

  void show(Line& line, const Started& started);
  void show(Line& line, const Note& note);
  void show(Line& line, const Progress& progress);
  void show(Line& line, const Validation& validation);
  // Prints the text, and on a terminal draws the live lines again below it.
  void print(const std::string& text);

  bool is_terminal_ = terminal::is_attached();
  std::vector<Line> lines_;  // Of the runs that have not ended, in the order of the queue.
  std::set<std::string> notes_;
  int lines_drawn_ = 0;
  Stopwatch since_drawn_;
};

}  // namespace gputrain
