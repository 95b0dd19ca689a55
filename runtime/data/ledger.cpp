#include "runtime/data/ledger.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"

namespace gputrain {

void Ledger::keep(std::int64_t samples, const std::string& class_name) {
  balances_[""].kept += samples;
  if (!class_name.empty()) balances_[class_name].kept += samples;
}

void Ledger::leave_out(const Omission& omission, std::int64_t count, std::int64_t samples,
                       const std::string& example, const std::string& class_name) {
  if (count == 0) return;
  const auto known =
      std::ranges::find(entries_, omission.text, [](const Entry& entry) { return entry.omission.text; });
  Entry& entry = known != entries_.end() ? *known : entries_.emplace_back(Entry{omission});
  if (entry.count == 0 || (entry.samples == 0 && samples > 0)) entry.example = example;
  entry.count += count;
  entry.samples += samples;
  balances_[""].lost += samples;
  if (!class_name.empty()) balances_[class_name].lost += samples;
}

void Ledger::settle(const DataJob& job, std::vector<std::string>& notes) const {
  constexpr std::int64_t always_allowed = 2;
  const auto note_on = [&](const Entry& entry) {
    return fmt::format(fmt::runtime(entry.omission.text),
                       fmt::arg("count", counted(entry.count, entry.omission.noun)),
                       fmt::arg("is", entry.count == 1 ? "is" : "are"), fmt::arg("set", name_),
                       fmt::arg("example", entry.example));
  };
  for (const auto& [class_name, balance] : balances_) {
    if (balance.lost <= always_allowed || job.rules() < DataRules::version_3) continue;
    const double share = static_cast<double>(balance.lost) / static_cast<double>(balance.kept + balance.lost);
    if (share <= job.data.max_left_out) continue;
    std::vector<std::string> lines;
    for (const Entry& entry : entries_) {
      if (entry.samples > 0) lines.push_back(printable(note_on(entry)) + ": " + entry.omission.remedy);
    }
    throw InputError(
        fmt::format("{:.3g}% of {}{} would be left out or cut, and data.max_left_out allows {:.3g}%\n{}\nto "
                    "go on as it is, raise data.max_left_out",
                    100 * share, class_name.empty() ? "" : "the class '" + printable(class_name) + "' in ",
                    printable(name_), 100 * job.data.max_left_out, first_lines(lines)));
  }
  for (const Entry& entry : entries_) notes.push_back(note_on(entry));
}

}  // namespace gputrain
