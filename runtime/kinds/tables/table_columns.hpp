// Works out what a table's column holds: numbers, categories, dates or lists of labels.
#pragma once

#include <unordered_map>

#include "runtime/kinds/tables/table_cells.hpp"

namespace gputrain {

// A column of numbers may still have cells like 12% or a typing error, which are refused when they are read.
enum class ColumnKind { numbers, categories, dates };
ColumnKind kind_of_column(const TableCells& cells, std::size_t column);

// Returns whether the column holds row numbers, even if rows were later removed, shuffled or repeated.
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

// Returns the order of day and month: the stated one, else the one that the cells allow, else the `trained`
// one. Throws InputError if they allow both and that is unknown.
DateOrder find_date_order(const TableCells& cells, std::size_t column,
                          DateOrder trained = DateOrder::unknown);

// Reads a column of numbers or dates. A missing value is the column's fill, or NaN until it has one.
std::vector<double> read_quantities(const TableCells& cells, const Column& input);

// Returns whether a cell is a list as Python or JSON writes one, like ['dog', 'sky'].
bool is_written_as_list(std::string_view cell);

// Splits a cell into its labels. An empty cell has none.
std::vector<std::string> labels_in(const std::string& cell, const std::string& separator, DataRules rules);
// Returns the column's labels in alphabetical order. Throws InputError if two differ only in case.
std::vector<std::string> find_labels(const TableCells& cells, std::size_t column,
                                     const std::string& separator);

}  // namespace gputrain
