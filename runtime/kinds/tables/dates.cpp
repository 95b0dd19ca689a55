#include "runtime/kinds/tables/dates.hpp"

#include <algorithm>
#include <chrono>

#include "runtime/base/text.hpp"
#include "runtime/kinds/tables/cell_pattern.hpp"

namespace gputrain {
namespace {

std::optional<double> days_of(int year, int month, int day) {
  const std::chrono::year_month_day date{std::chrono::year(year), std::chrono::month(month),
                                         std::chrono::day(day)};
  if (month > 12 || day > 31 || !date.ok()) return std::nullopt;
  return static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count());
}

int number_of(std::string_view digits, int fallback = 0) {
  int number = 0;
  for (const char digit : digits) number = 10 * number + (digit - '0');
  return digits.empty() ? fallback : number;
}

// Excel takes a year of two digits to lie between 1930 and 2029.
int year_of(std::string_view digits) {
  const int year = number_of(digits);
  return digits.length() > 2 ? year : year < 30 ? 2000 + year : 1900 + year;
}

// Returns 0 for a word that is not the start of a month's English name.
int month_named(std::string_view word) {
  constexpr std::array<std::string_view, 12> names{"january",   "february", "march",    "april",
                                                   "may",       "june",     "july",     "august",
                                                   "september", "october",  "november", "december"};
  const auto* found =
      std::ranges::find_if(names, [&](std::string_view name) { return name.starts_with(word); });
  return found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

std::optional<double> parse_day(std::string_view text, DateOrder order) {
  static const CellPattern year_first(R"((\d{4})(?:[-/.] ?|年)(\d\d?)(?:[-/.] ?|月)(\d\d?)(?:\.|日)?)");
  static const CellPattern month_only(R"(((?:19|20)\d\d)[-/](\d\d))");
  static const CellPattern month_and_year(R"((\d\d?)[-/.] ?((?:19|20)\d\d))");
  static const CellPattern numeric(R"((\d\d?)([-/.]) ?(\d\d?)\2 ?(\d\d|\d{4}))");
  static const CellPattern day_first(
      R"((?:[a-z]+,? )?(?:(\d\d?)(?:st|nd|rd|th)?[-./ ]+)?([a-z]{3,})[-./, ]+(\d\d|\d{4}))");
  static const CellPattern month_first(
      R"((?:[a-z]+,? )?([a-z]{3,})[-. ]+(\d\d?)(?:st|nd|rd|th)?[-, ]+(\d\d|\d{4}))");
  CellPattern::Groups parts;
  const auto matches = [&](const CellPattern& pattern) {
    const std::optional<CellPattern::Groups> found = pattern.match(text);
    if (found) parts = *found;
    return found.has_value();
  };
  if (matches(year_first) || matches(month_only))
    return days_of(number_of(parts[1]), number_of(parts[2]), number_of(parts[3], 1));
  if (matches(month_and_year)) return days_of(number_of(parts[2]), number_of(parts[1]), 1);
  if (matches(month_first)) return days_of(year_of(parts[3]), month_named(parts[1]), number_of(parts[2]));
  // In "Jan-24", the number could be a day or a year.
  if (matches(day_first) && (!parts[1].empty() || parts[3].length() == 4))
    return days_of(year_of(parts[3]), month_named(parts[2]), number_of(parts[1], 1));
  if (!matches(numeric)) return std::nullopt;
  if (order == DateOrder::ymd) return days_of(year_of(parts[1]), number_of(parts[3]), number_of(parts[4]));
  // Wherever dots part a date, the day comes before the month.
  if (order == DateOrder::dmy || parts[2] == ".")
    return days_of(year_of(parts[4]), number_of(parts[3]), number_of(parts[1]));
  return order == DateOrder::mdy ? days_of(year_of(parts[4]), number_of(parts[1]), number_of(parts[3]))
                                 : std::nullopt;
}

}  // namespace

std::optional<double> parse_date(const std::string& text, DateOrder order) {
  static const CellPattern with_time(
      R"((?:(.*?)(?:t|,? +(?:at )?))?)"                    // The date.
      R"((\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?)"  // The time.
      "(?: |\u202f)?([ap])?(?:\\.?m\\.?)?"                 // AM or PM, after a space that may be narrow.
      R"( ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?)");    // The zone.
  if (text.size() > 64) return std::nullopt;
  const std::string lower = lowercase(text);
  const auto found = text.find(':') == std::string::npos ? std::nullopt : with_time.match(lower);
  if (!found) return parse_day(lower, order);
  const CellPattern::Groups& parts = *found;
  const std::optional<double> day = lower.data() == parts[2].data() ? 0 : parse_day(parts[1], order);
  int hour = number_of(parts[2]);
  if (!day || hour > (parts[6].empty() ? 24 : 12)) return std::nullopt;
  if (!parts[6].empty()) hour = hour % 12 + (parts[6] == "p" ? 12 : 0);
  const int zone_minutes = (parts[7] == "-" ? -1 : 1) * (60 * number_of(parts[8]) + number_of(parts[9]));
  double seconds = number_of(parts[4]);
  if (!parts[5].empty()) seconds += parse_number<double>("0." + std::string(parts[5])).value_or(0);
  return *day + (60.0 * (60 * hour + number_of(parts[3]) - zone_minutes) + seconds) / 86'400;
}

}  // namespace gputrain
