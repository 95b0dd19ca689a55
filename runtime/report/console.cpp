#include "runtime/report/console.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/report/describe.hpp"

namespace gputrain {
namespace {

using terminal::print;

constexpr const char* erase_line = "\r\x1b[K";

// Prints a run's events on stderr: a progress bar on a terminal, and plain lines anywhere else.
class Console {
 public:
  ~Console() {
    if (!bar_.empty()) print(erase_line);
  }

  void show(const Started& started) {
    run_ = started;
    print(fmt::format("{}training {} parameters in {} on {} samples, validating on {}\nwriting to {}\n",
                      describe(started.plan), started.parameters, started.precision, started.train_samples,
                      started.val_samples, printable(short_path(started.folder))));
    if (is_terminal_) print(bar_ = "preparing the step");
  }

  void show(const Note& note) {
    const char* indent = "note: ";
    for (const std::string& line : split(note.text, '\n'))
      print_above_bar(std::exchange(indent, "  ") + printable(line));
  }

  void show(const Progress& progress) {
    const double seconds_between = is_terminal_ ? 0.05 : 5;
    if (since_shown_ && since_shown_->seconds() < seconds_between) return;
    since_shown_.emplace();
    const std::string figures = describe_progress(run_, progress);
    if (!is_terminal_) return print(fmt::format("epoch {}  {}\n", progress.epoch, figures));
    // The last column stays free, because a line that wraps cannot be erased.
    const int width = terminal::size().width - 1;
    const int bar_width = std::min(width - 68, 30);
    const auto filled = static_cast<int>(bar_width * progress.step / run_.total_steps);
    bar_ = ((bar_width >= 5 ? fmt::format("[{:<{}}] ", std::string(filled, '#'), bar_width) : "") + figures)
               .substr(0, width);
    print(erase_line + bar_);
  }

  void show(const Validation& validation) { print_above_bar(describe(validation)); }

 private:
  void print_above_bar(const std::string& text) const {
    print(fmt::format("{}{}\n{}", bar_.empty() ? "" : erase_line, text, bar_));
  }

  bool is_terminal_ = terminal::is_attached();
  Started run_;
  std::string bar_;                       // The progress line that is on the screen, if any.
  std::optional<Stopwatch> since_shown_;  // The time since progress was last printed.
};

}  // namespace

void terminal::print_line(const std::string& text) {
  print((is_attached() ? erase_line : "") + printable(text) + "\n");
}

OnEvent print_progress() {
  return [console = std::make_shared<Console>()](const Event& event) {
    std::visit([&](const auto& body) { console->show(body); }, event);
  };
}

}  // namespace gputrain
