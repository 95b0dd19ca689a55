// SweepConsole prints a sweep's events on stderr: a live line for each run on a terminal, and plain lines
// anywhere else.
#pragma once

#include <fmt/ranges.h>
#include <gputrain/sweep.hpp>

#include <algorithm>
#include <set>

#include "runtime/base/files.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/report/console.hpp"
#include "runtime/report/describe.hpp"

namespace gputrain {

class SweepConsole {
 public:
  ~SweepConsole() {
    lines_.clear();
    print("");
  }

  void show(const fs::path& folder, const Event& event) {
    Line of_sweep;
    const auto found = std::ranges::find(lines_, folder, &Line::folder);
    std::visit([&](const auto& body) { show(found == lines_.end() ? of_sweep : *found, body); }, event);
  }

  void show(const ComparedRun& run) {
    if (std::erase_if(lines_, [&](const Line& line) { return line.folder == run.folder; }) == 0) {
      lines_.push_back({run.folder});
      return;
    }
    const std::string detail = !run.error.empty() ? ": " + printable(split(run.error, '\n').front())
                               : run.best         ? fmt::format(", best {} {:.5g}", run.monitor, *run.best)
                                                  : "";
    print(fmt::format("{}  {}{}\n", name_of(run.folder), run.status, detail));
  }

 private:
  struct Line {
    fs::path folder;
    Started run;
    std::string place, state = "waiting";
    Stopwatch since_printed;
  };

  static std::string name_of(const fs::path& folder) { return printable(folder.filename().string()); }

  void show(Line& line, const Started& started) {
    std::set<int> gpus;
    for (const RankPlan& rank : started.plan.ranks) {
      if (rank.gpu) gpus.insert(rank.gpu->index);
    }
    line = {line.folder, started, gpus.empty() ? "CPU" : fmt::format("GPU {}", fmt::join(gpus, ",")),
            "starting"};
    print(is_terminal_ ? "" : fmt::format("{}  started on {}\n", name_of(line.folder), line.place));
    for (const std::string& warning : started.plan.warnings) show(line, Note{warning});
  }

  // Most notes are about the data, and so would come from every run.
  void show(Line& line, const Note& note) {
    if (!notes_.insert(note.text).second) return;
    print(fmt::format("{}{}{}\n", name_of(line.folder),
                      line.folder.empty() ? "" : "  note: ", printable_lines(note.text)));
  }

  void show(Line& line, const Progress& progress) {
    line.state = describe_progress(line.run, progress);
    if (is_terminal_ && since_drawn_.seconds() > 0.1) print("");
    if (is_terminal_ || line.since_printed.seconds() < 30) return;
    line.since_printed = {};
    print(fmt::format("{}  {}\n", name_of(line.folder), line.state));
  }

  void show(Line& line, const Validation& validation) {
    if (!is_terminal_) print(fmt::format("{}  {}\n", name_of(line.folder), describe(validation)));
  }

  // Prints the text, and on a terminal draws the live lines again below it.
  // Lines that wrap or scroll away could not be erased, so they are cut to the window.
  void print(const std::string& text) {
    if (!is_terminal_) return terminal::print(text);
    std::string output = (lines_drawn_ > 0 ? fmt::format("\r\x1b[{}A\x1b[J", lines_drawn_) : "") + text;
    const auto [width, height] = terminal::size();
    const auto count = static_cast<int>(lines_.size());
    lines_drawn_ = std::min(count, std::max(height - 2, 1));
    for (int i = 0; i < lines_drawn_; ++i) {
      const Line& line = lines_[i];
      const std::string state = line.place + (line.place.empty() ? "" : "  ") + line.state;
      const int room = std::max(width - 3 - static_cast<int>(state.size()), width / 3);
      const std::string row = i + 1 == lines_drawn_ && lines_drawn_ < count
                                  ? fmt::format("and {} more", count - i)
                                  : name_of(line.folder).substr(0, room) + "  " + state;
      output += row.substr(0, width - 1) + '\n';
    }
    since_drawn_ = {};
    terminal::print(output);
  }

  bool is_terminal_ = terminal::is_attached();
  std::vector<Line> lines_;  // Of the runs that have not ended, in the order of the queue.
  std::set<std::string> notes_;
  int lines_drawn_ = 0;
  Stopwatch since_drawn_;
};

}  // namespace gputrain
