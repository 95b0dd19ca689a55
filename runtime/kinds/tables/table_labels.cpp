#include "runtime/kinds/tables/table_labels.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"

namespace gputrain {

namespace {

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
  std::vector<std::string> labels;
  labels.reserve(by_folded.size());
  for (const auto& entry : by_folded) labels.push_back(entry.second);
  std::ranges::sort(labels);
  return labels;
}

}  // namespace gputrain
