// Decides whether a table's column holds numbers or categories, and finds its categories.
#pragma once

#include <unordered_map>

#include "runtime/kinds/tables/table_cells.hpp"

namespace gputrain {

// A column of numbers may still have cells like 12% or a typing error, which are refused when they are read.
enum class ColumnKind { numbers, categories, dates };
ColumnKind kind_of_column(const TableCells& cells, std::size_t column);

// Returns whether the column only numbers the rows, even if some were removed, shuffled or pasted in again
// since.
bool counts_rows(const TableCells& cells, std::size_t column);

// Returns a column's distinct values: numbers in numeric order, then texts in alphabetical order. It refuses
// too many, and adds `remedy` to that message. Unless the column `is_declared` in data.categorical, it also
// refuses values that differ only in case or trailing dots.
std::vector<std::string> find_categories(const TableCells& cells, std::size_t column, bool is_declared,
                                         const char* remedy, std::vector<std::string>& notes);

// Finds a value among a model's categories. A spreadsheet respells values when it saves them, as True to TRUE
// or 007 to 7, so a value that resembles exactly one category is taken for it.
class CategoryIndex {
 public:
  CategoryIndex(const std::vector<std::string>& categories, DataRules rules);

  std::optional<int> find(const std::string& value) const;

 private:
  static constexpr int ambiguous = -1;
  std::unordered_map<std::string, int> exact_, resembling_;
};

}  // namespace gputrain
