#include "runtime/report/console.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <utility>

#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"
#include "runtime/report/describe.hpp"

namespace gputrain {
namespace {

constexpr const char* erase_line = "\r\x1b[K";

int terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Write errors are ignored, because a closed or full stderr is no reason to end a run.
void print(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

Console::Console() : is_terminal_(isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb") {}

Console::~Console() {
  if (!bar_.empty()) print(erase_line);
}

void Console::show(const Started& started) {
  run_ = started;
  print(fmt::format("{}training {} parameters in {} on {} samples, validating on {}\nwriting to {}\n",
                    describe(started.plan), started.parameters, started.precision, started.train_samples,
                    started.val_samples, printable(short_path(started.folder))));
  if (is_terminal_) print(bar_ = "preparing the step");
}

void Console::show(const Note& note) {
  const char* indent = "note: ";
  for (const std::string& line : split(note.text, '\n'))
    print_above_bar(std::exchange(indent, "  ") + printable(line));
}

void Console::show(const Progress& progress) {
  const double seconds_between = is_terminal_ ? 0.05 : 5;
  if (since_shown_ && since_shown_->seconds() < seconds_between) return;
  since_shown_.emplace();
  const double seconds_left =
      static_cast<double>(run_.total_steps - progress.step) * run_.plan.batch_size / progress.samples_per_s;
  const std::string figures = fmt::format(
      "step {}/{}  loss {:.4g}  {}  {} left", progress.step, run_.total_steps, progress.loss,
      describe_speed(progress.samples_per_s, progress.tokens_per_s), human_duration(seconds_left));
  if (!is_terminal_) return print(fmt::format("epoch {}  {}\n", progress.epoch, figures));
  // The last column stays free, because a line that wraps cannot be erased.
  const int width = terminal_width() - 1;
  const int bar_width = std::min(width - 68, 30);
  const auto filled = static_cast<int>(bar_width * progress.step / run_.total_steps);
  bar_ = ((bar_width >= 5 ? fmt::format("[{:<{}}] ", std::string(filled, '#'), bar_width) : "") + figures)
             .substr(0, width);
  print(erase_line + bar_);
}

void Console::show(const Validation& validation) {
  std::string figures;
  for (const auto& [name, value] : validation.figures) figures += fmt::format("  val_{} {:.4g}", name, value);
  print_above_bar(fmt::format(
      "epoch {}  step {}  val_loss {:.4g}{}{}{}{}", validation.epoch, validation.step, validation.loss,
      validation.accuracy ? fmt::format("  val_accuracy {:.4f}", *validation.accuracy) : "",
      validation.perplexity ? fmt::format("  val_perplexity {:.2f}", *validation.perplexity) : "", figures,
      validation.best ? "  (best)" : ""));
}

void Console::print_above_bar(const std::string& text) const {
  print(fmt::format("{}{}\n{}", bar_.empty() ? "" : erase_line, text, bar_));
}

OnEvent print_progress() {
  return [console = std::make_shared<Console>()](const Event& event) {
    std::visit([&](const auto& body) { console->show(body); }, event);
  };
}

}  // namespace gputrain
