#include "runtime/data/table_labels.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"

namespace gputrain {

std::vector<std::string> labels_in(const std::string& cell, const std::string& separator) {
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
    for (const std::string& label : labels_in(row.cells[column], separator)) {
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
