#include "runtime/kinds/tables/table_columns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>
#include <unordered_set>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"

namespace gputrain {
namespace {

constexpr const char* digits = "0123456789";

std::optional<double> parse_with_either_mark(const std::string& cell) {
  const std::optional<double> number = parse_decimal(cell, '.');
  return number ? number : parse_decimal(cell, ',');
}

// What a cell that is not a number looks like.
enum class TextKind {
  word,      // It has few digits, or starts with a letter.
  date,      // Or a time of day.
  band,      // Such as 18-24, 65+ or <5.
  quantity,  // Such as 12%, $5 or (1,200).
  suffixed,  // A number and letters, which may be a unit as in 12kg, or part of a code as in 12A.
  code       // Such as 2B3.
};

TextKind kind_of_text(const std::string& cell) {
  static const std::regex date(R"(\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T,].*)?|(19|20)\d\d[-/](0[1-9]|1[0-2])|)"
                               R"(\d{1,2}:\d\d.*|\d{1,2}[-. ]+[A-Za-z]{3,}[-., ]+\d{2,4}.*)");
  static const std::regex band(
      R"((<|>|≤|≥|under|over)=? ?\W*[\d.,]+\D*|\W*[\d.,]+\D*(\+|more|over|less)|\W*[\d.,]+\D*(-|–|to)\W*[\d.,]+\D*)");
  static const std::regex quantity(R"(\W*\d[\d.,' ]*\W*)");
  static const std::regex suffixed(R"(\W*\d[\d.,' ]*\D+\d?)");
  const std::size_t first_digit = cell.find_first_of(digits);
  if (cell.size() > 40 || first_digit == std::string::npos) return TextKind::word;
  if (std::regex_match(cell, date) || parse_date(cell, DateOrder::unknown)) return TextKind::date;
  if (std::regex_match(cell, band)) return TextKind::band;
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  if (first_digit >= 5 || std::isalpha(static_cast<unsigned char>(cell.front())) != 0 ||
      3 * std::ranges::count_if(cell, is_digit) < std::ssize(cell))
    return TextKind::word;
  if (std::regex_match(cell, quantity)) return TextKind::quantity;
  return std::regex_match(cell, suffixed) ? TextKind::suffixed : TextKind::code;
}

bool is_boolean(const std::string& folded) { return folded == "true" || folded == "false"; }

std::string resemblance_key(const std::string& value) {
  // A double tells numbers of up to 15 digits apart.
  const bool may_be_plain_number = value.size() <= 15 && value.find_first_of("eE") == std::string::npos;
  const std::optional<double> number = may_be_plain_number ? parse_with_either_mark(value) : std::nullopt;
  return number ? fmt::format("{}", *number) : case_folded(value);
}

// A month like 01.2023 is a number too. It is a month if the whole column is written so, and no measurement
// would be.
bool holds_months(const TableCells& cells, std::size_t column) {
  static const std::regex month(R"((0?[1-9]|1[0-2])[-/.] ?(19|20)\d\d)");
  std::set<std::string> months;
  std::unordered_set<std::string_view> seen;
  for (const CsvFile::Record& row : cells.file.rows) {
    const std::string& cell = row.cells[column];
    if (!seen.insert(cell).second || cells.is_missing(row, column)) continue;
    std::smatch parts;
    if (cell.size() > 8 || !std::regex_match(cell, parts, month)) return false;
    months.insert(parts[1]);
  }
  return months.size() >= 3 || (!months.empty() && months.begin()->starts_with('0'));
}

}  // namespace

ColumnKind kind_of_column(const TableCells& cells, std::size_t column) {
  if (cells.rules() >= DataRules::version_3 && holds_months(cells, column)) return ColumnKind::dates;
  constexpr std::size_t few = 20;
  std::int64_t values = 0;
  std::int64_t numbers = 0;
  bool has_fractions = false;
  std::set<std::string_view> first_distinct;
  std::unordered_map<std::string, std::int64_t> texts;
  for (const CsvFile::Record& row : cells.file.rows) {
    if (cells.is_missing(row, column)) continue;
    const std::string& cell = row.cells[column];
    ++values;
    const std::optional<double> number = parse_with_either_mark(cell);
    ++(number ? numbers : texts[cell]);
    has_fractions |= number && *number != std::floor(*number);
    if (first_distinct.size() <= few) first_distinct.insert(cell);
  }
  std::map<TextKind, std::int64_t> counts;
  std::set<std::string> suffixes;
  bool has_spaced_suffix = false;
  for (const auto& [text, count] : texts) {
    const TextKind kind = kind_of_text(text);
    counts[kind] += count;
    if (kind != TextKind::suffixed) continue;
    const std::size_t end = text.find_first_not_of("0123456789.,' ", text.find_first_of(digits));
    suffixes.insert(text.substr(end));
    has_fractions |= text.find_first_of(".,") < end;
    has_spaced_suffix |= text[end - 1] == ' ';
  }
  const bool has_few_values = first_distinct.size() <= few;
  if (2 * counts[TextKind::date] > values) return ColumnKind::dates;
  // In 0, 1, 2 and 3+, the numbers are bands too.
  if (has_few_values && !has_fractions && numbers < values && numbers + counts[TextKind::band] == values)
    return ColumnKind::categories;
  const bool suffixes_are_units =
      has_fractions || ((suffixes.size() <= 3 || has_spaced_suffix) && (!has_few_values || numbers > 0));
  const std::int64_t quantities =
      counts[TextKind::quantity] + (suffixes_are_units ? counts[TextKind::suffixed] : 0);
  return 2 * (numbers + quantities) >= values ? ColumnKind::numbers : ColumnKind::categories;
}

bool counts_rows(const TableCells& cells, std::size_t column) {
  std::vector<double> numbers;
  double steps_of_one = 0;
  for (const CsvFile::Record& row : cells.file.rows) {
    if (cells.is_missing(row, column)) continue;
    const std::optional<double> number = cells.find_number(row, column);
    if (!number || *number != std::floor(*number)) return false;
    if (!numbers.empty() && std::abs(*number - numbers.back()) == 1) ++steps_of_one;
    numbers.push_back(*number);
  }
  if (numbers.size() < 10) return false;
  const auto rows = static_cast<double>(numbers.size());
  const auto [smallest, largest] = std::ranges::minmax(numbers);
  const double span = largest - smallest + 1;
  static const std::regex strong_name("(.*[ _.-])?(u?u?id|idx)([ _.-].*)?|index", std::regex::icase);
  static const std::regex camel_case(".*[a-z](Id|ID)");
  static const std::regex weak_name("(.*[ _.-])?(no|nr|num|number|index|key|row|serial)\\.?",
                                    std::regex::icase);
  const std::string name = cells.file.header[column].substr(0, 100);
  const bool is_called_id = std::regex_match(name, strong_name) || std::regex_match(name, camel_case) ||
                            (std::regex_match(name, weak_name) && std::ranges::is_sorted(numbers));
  const bool counts_by_one = steps_of_one >= 0.9 * rows;
  // A quantity has far fewer values than rows, or has them far apart.
  if (4 * span < rows || !(is_called_id || counts_by_one || span <= 2 * rows)) return false;
  std::ranges::sort(numbers);
  const auto distinct = static_cast<double>(std::unique(numbers.begin(), numbers.end()) - numbers.begin());
  if (distinct >= 0.95 * rows) return rows >= 20 || span == rows;
  return distinct >= 100 && counts_by_one;
}

std::vector<std::string> find_categories(const TableCells& cells, std::size_t column, bool is_declared,
                                         const char* remedy, std::vector<std::string>& notes) {
  std::map<std::string, int> counts;
  std::unordered_map<std::string, std::string> first_spellings;
  const bool is_original = cells.rules() == DataRules::original;
  for (const CsvFile::Record& row : cells.file.rows) {
    const std::string value = cells.text(row, column);
    const std::string stem = value.substr(0, value.find_last_not_of(". ") + 1);
    const std::string folded = is_original ? lowercase(stem) : case_folded(stem);
    const std::string& earlier = first_spellings.try_emplace(folded, value).first->second;
    const bool is_respelt = !is_original && is_boolean(lowercase(value));
    if (earlier != value && !is_respelt && !is_declared)
      cells.fail(row, column,
                 fmt::format("and an earlier row '{}'\nspell them alike, or list the column in "
                             "data.categorical if they differ",
                             printable(earlier)));
    ++counts[is_respelt ? earlier : value];
  }
  const std::size_t rows = cells.file.rows.size();
  if (counts.size() > max_classes || (!is_declared && rows >= 20 && 2 * counts.size() > rows))
    cells.fail(column, fmt::format("has {} different values in {} rows, too many to be categories\n{}",
                                   counts.size(), rows, remedy));
  const auto singleton = std::ranges::find_if(counts, [](const auto& entry) { return entry.second == 1; });
  if (singleton != counts.end())
    notes.push_back(
        fmt::format("the column '{}' has values that occur only once, such as '{}'; check their spelling",
                    cells.file.header[column], singleton->first));
  std::vector<std::pair<double, std::string>> ordered;
  ordered.reserve(counts.size());
  for (const auto& entry : counts)
    ordered.emplace_back(parse_decimal(entry.first, '.').value_or(HUGE_VAL), entry.first);
  std::ranges::sort(ordered);
  std::vector<std::string> values;
  values.reserve(ordered.size());
  for (auto& entry : ordered) values.push_back(std::move(entry.second));
  return values;
}

CategoryIndex::CategoryIndex(const std::vector<std::string>& categories, DataRules rules) {
  for (int i = 0; i < std::ssize(categories); ++i) {
    exact_.emplace(categories[i], i);
    if (rules == DataRules::original) continue;
    const auto [entry, is_new] = resembling_.emplace(resemblance_key(categories[i]), i);
    if (!is_new) entry->second = ambiguous;
  }
}

std::optional<int> CategoryIndex::find(const std::string& value) const {
  if (const auto found = exact_.find(value); found != exact_.end()) return found->second;
  const auto found = resembling_.find(resemblance_key(value));
  return found != resembling_.end() && found->second != ambiguous ? std::optional(found->second)
                                                                  : std::nullopt;
}

}  // namespace gputrain
