#include "runtime/kinds/tables/table_columns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>
#include <unordered_set>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/kinds/tables/cell_pattern.hpp"

namespace gputrain {
namespace {

constexpr const char* digits = "0123456789";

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
  static const CellPattern date(R"(\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T,].*)?|(19|20)\d\d[-/](0[1-9]|1[0-2])|)"
                                R"(\d{1,2}:\d\d.*|\d{1,2}[-. ]+[A-Za-z]{3,}[-., ]+\d{2,4}.*)");
  static const CellPattern band(
      R"((<|>|≤|≥|under|over)=? ?\W*[\d.,]+\D*|\W*[\d.,]+\D*(\+|more|over|less)|\W*[\d.,]+\D*(-|–|to)\W*[\d.,]+\D*)");
  static const CellPattern quantity(R"(\W*\d[\d.,' ]*\W*)");
  static const CellPattern suffixed(R"(\W*\d[\d.,' ]*\D+\d?)");
  const std::size_t first_digit = cell.find_first_of(digits);
  if (cell.size() > 40 || first_digit == std::string::npos) return TextKind::word;
  if (date.match(cell) || parse_date(cell, DateOrder::unknown)) return TextKind::date;
  if (band.match(cell)) return TextKind::band;
  if (first_digit >= 5 || std::isalpha(static_cast<unsigned char>(cell.front())) != 0 ||
      3 * std::ranges::count_if(cell, is_digit) < std::ssize(cell))
    return TextKind::word;
  if (quantity.match(cell)) return TextKind::quantity;
  return suffixed.match(cell) ? TextKind::suffixed : TextKind::code;
}

bool is_boolean(const std::string& folded) { return folded == "true" || folded == "false"; }

std::string resemblance_key(const std::string& value) {
  // A double tells numbers of up to 15 digits apart.
  const bool may_be_plain_number = value.size() <= 15 && value.find_first_of("eE") == std::string::npos;
  const std::optional<double> number = may_be_plain_number ? parse_with_either_mark(value) : std::nullopt;
  return number ? fmt::format("{}", *number) : case_folded(value);
}

// A cell like 01.2023 is also a number. A column holds months if all its cells are written so, and they have
// three different months or a leading zero, which a measurement would not.
bool holds_months(const TableCells& cells, std::size_t column) {
  static const CellPattern month(R"((0?[1-9]|1[0-2])[-/.] ?(19|20)\d\d)");
  std::set<std::string> months;
  std::unordered_set<std::string_view> seen;
  for (const CsvFile::Record& row : cells.file.rows) {
    const std::string& cell = row.cells[column];
    if (!seen.insert(cell).second || cells.is_missing(row, column)) continue;
    const auto parts = cell.size() > 8 ? std::nullopt : month.match(cell);
    if (!parts) return false;
    months.emplace((*parts)[1]);
  }
  return months.size() >= 3 || (!months.empty() && months.begin()->starts_with('0'));
}

// Returns the days between the first date and the last, or infinity if a date cannot be read in that order.
double span_of_dates(const TableCells& cells, std::size_t column, DateOrder order) {
  double first = HUGE_VAL;
  double last = -HUGE_VAL;
  for (const CsvFile::Record& row : cells.file.rows) {
    const std::string& cell = row.cells[column];
    if (const std::optional<double> days = parse_date(cell, order)) {
      first = std::min(first, *days);
      last = std::max(last, *days);
    } else if (parse_date(cell, DateOrder::dmy) || parse_date(cell, DateOrder::mdy)) {
      return HUGE_VAL;
    }
  }
  return last - first;
}

DateOrder order_of_day_and_month(const TableCells& cells, std::size_t column, DateOrder trained) {
  const CsvFile::Record* ambiguous = nullptr;
  for (const CsvFile::Record& row : cells.file.rows) {
    const auto reads_as = [&](DateOrder order) { return parse_date(row.cells[column], order).has_value(); };
    if (reads_as(DateOrder::unknown)) continue;
    const bool may_have_day_first = reads_as(DateOrder::dmy);
    if (may_have_day_first != reads_as(DateOrder::mdy))
      return may_have_day_first ? DateOrder::dmy : DateOrder::mdy;
    if (may_have_day_first && ambiguous == nullptr) ambiguous = &row;
  }
  if (ambiguous == nullptr || trained != DateOrder::unknown) return trained;
  cells.fail(*ambiguous, column,
             "a date in which day and month are ambiguous, and no other row tells them apart\nsay which "
             "comes first with --set data.date_order=dmy or =mdy");
}

// Items are quoted, or else parted by commas or the separator. NumPy parts them by spaces alone.
std::vector<std::string> items_of_list(std::string_view list, const std::string& separator) {
  const bool has_commas = list.find_first_of("," + separator) != std::string_view::npos;
  const std::string ends = has_commas ? "," + separator : " ";
  std::vector<std::string> items;
  for (std::string_view rest = list.substr(1, list.size() - 2); !(rest = trimmed(rest)).empty();) {
    const bool is_quoted = rest.front() == '\'' || rest.front() == '"';
    const std::size_t end =
        std::min(is_quoted ? rest.find(rest.front(), 1) : rest.find_first_of(ends), rest.size());
    const std::string_view item = trimmed(rest.substr(0, end).substr(is_quoted ? 1 : 0));
    if (!item.empty()) items.push_back(composed(item));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return items;
}

}  // namespace

ColumnKind kind_of_column(const TableCells& cells, std::size_t column) {
  if (cells.rules() >= DataRules::version_3 && holds_months(cells, column)) return ColumnKind::dates;
  constexpr std::size_t few = 20;
  std::int64_t values = 0;
  std::int64_t numbers = 0;
  bool has_fractions = false;
  std::set<std::string_view> first_distinct;
  std::unordered_map<std::string_view, std::int64_t> texts;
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
    const TextKind kind = kind_of_text(std::string(text));
    counts[kind] += count;
    if (kind != TextKind::suffixed) continue;
    const std::size_t end = text.find_first_not_of("0123456789.,' ", text.find_first_of(digits));
    suffixes.emplace(text.substr(end));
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
  auto ordered = transformed(counts, [](const auto& entry) {
    return std::pair(parse_decimal(entry.first, '.').value_or(HUGE_VAL), entry.first);
  });
  std::ranges::sort(ordered);
  return transformed(ordered, [](const auto& entry) { return entry.second; });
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

DateOrder find_date_order(const TableCells& cells, std::size_t column, DateOrder trained) {
  // Only a cell that starts with fewer than four digits can be read in several orders.
  const auto may_need_order = [&](const CsvFile::Record& row) {
    const std::string& cell = row.cells[column];
    const bool starts_with_year = cell.size() >= 4 && std::all_of(cell.begin(), cell.begin() + 4, is_digit);
    return !starts_with_year && cell.find_first_not_of(digits) < 4 &&
           cell.find_first_of(digits) != std::string::npos;
  };
  if (cells.stated_order() || trained == DateOrder::ymd ||
      std::ranges::none_of(cells.file.rows, may_need_order))
    return cells.stated_order().value_or(trained);
  const DateOrder order = order_of_day_and_month(cells, column, trained);
  // A date like 24-01-31 can be read with its year last too, which scatters a month over thirty years.
  if (trained == DateOrder::unknown &&
      span_of_dates(cells, column, DateOrder::ymd) < span_of_dates(cells, column, order))
    cells.fail(
        cells.file.rows.front(), column,
        "a date whose year may come first or last\nsay which with --set data.date_order=ymd, =dmy or =mdy");
  return order;
}

std::vector<double> read_quantities(const TableCells& cells, const Column& input) {
  const std::size_t column = cells.file.index_of(input.name);
  const DateOrder order =
      input.dates ? find_date_order(cells, column, input.dates->order) : DateOrder::unknown;
  return transformed(cells.file.rows, [&](const CsvFile::Record& row) {
    if (cells.is_missing(row, column)) return input.fill.value_or(NAN);
    if (!input.dates) return cells.number(row, column);
    if (const std::optional<double> days = parse_date(row.cells[column], order))
      return *days - input.dates->origin;
    const std::string like_others =
        order == DateOrder::unknown ? "" : fmt::format(" in the order {}", Json(order).get<std::string>());
    cells.fail(
        row, column,
        fmt::format("which is not a date or time{}\nwrite it like 2024-01-31 13:05, or list the column "
                    "in data.ignore or data.categorical",
                    like_others));
  });
}

bool is_written_as_list(std::string_view cell) {
  const auto is_between = [&](char first, char last) {
    return cell.starts_with(first) && cell.ends_with(last);
  };
  const bool starts_with_quote = cell.size() > 2 && (cell[1] == '\'' || cell[1] == '"');
  return (is_between('[', ']') && cell.find(']') + 1 == cell.size()) || cell == "()" ||
         (starts_with_quote && (is_between('(', ')') || is_between('{', '}')));
}

std::vector<std::string> labels_in(const std::string& cell, const std::string& separator, DataRules rules) {
  if (rules >= DataRules::version_3 && cell == "set()") return {};
  if (rules >= DataRules::version_3 && is_written_as_list(cell)) return items_of_list(cell, separator);
  std::vector<std::string> labels;
  for (std::size_t start = 0, end = 0; start < cell.size(); start = end + separator.size()) {
    end = std::min(cell.find(separator, start), cell.size());
    if (const std::string_view label = trimmed(std::string_view(cell).substr(start, end - start));
        !label.empty())
      labels.push_back(composed(label));
  }
  return labels;
}

std::vector<std::string> find_labels(const TableCells& cells, std::size_t column,
                                     const std::string& separator) {
  std::map<std::string, std::string> by_folded;
  for (const CsvFile::Record& row : cells.file.rows) {
    for (const std::string& label : labels_in(row.cells[column], separator, cells.rules())) {
      if (const std::string& earlier = by_folded.try_emplace(case_folded(label), label).first->second;
          earlier != label)
        cells.fail(row, column,
                   fmt::format("and an earlier label is '{}'\nspell them alike", printable(earlier)));
    }
  }
  if (by_folded.empty()) cells.fail(column, "has no label in any row\nname another data.target");
  auto labels = transformed(by_folded, [](const auto& entry) { return entry.second; });
  std::ranges::sort(labels);
  return labels;
}

}  // namespace gputrain
