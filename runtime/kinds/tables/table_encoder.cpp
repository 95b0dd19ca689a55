#include "runtime/kinds/tables/table_encoder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <regex>

#include "nn/core/pipeline.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/kinds/tables/table_columns.hpp"

namespace gputrain {
namespace {

using Record = CsvFile::Record;

// Returns a matrix of float64 zeros.
Array make_matrix(const std::string& name, std::size_t rows, std::size_t width) {
  Array array{name,
              {static_cast<std::int64_t>(rows), static_cast<std::int64_t>(width)},
              {ElementType::floating, sizeof(double)}};
  array.bytes.resize(checked_byte_count(array));
  return array;
}

void set_element(Array& matrix, std::size_t row, std::size_t column, double value) {
  std::memcpy(&matrix.bytes[(row * matrix.dimensions[1] + column) * sizeof value], &value, sizeof value);
}

void encode_categories(const TableCells& cells, const Column& input, std::size_t position, Array& inputs,
                       std::vector<std::string>& notes) {
  const std::size_t column = cells.file.index_of(input.name);
  const CategoryIndex categories(input.categories, cells.rules());
  std::vector<std::string> unknown;
  std::optional<std::string> respelling;
  for (std::size_t i = 0; i < cells.file.rows.size(); ++i) {
    const std::string value = cells.text(cells.file.rows[i], column);
    const std::optional<int> category = categories.find(value);
    set_element(inputs, i, position, category.value_or(no_category));
    if (!category) unknown.push_back(cells.file.rows[i].cells[column]);
    if (category && !respelling && input.categories[*category] != value)
      respelling = fmt::format("in {}, '{}' has '{}', which is read as '{}'", cells.file.name, input.name,
                               value, input.categories[*category]);
  }
  if (respelling) notes.push_back(*respelling);
  if (unknown.empty()) return;
  notes.push_back(
      fmt::format("in {} of {}, '{}' has a value that training did not have, such as '{}'; it counts as none "
                  "of the categories",
                  counted(std::ssize(unknown), "row"), cells.file.name, input.name, unknown.front()));
}

Array encode_label_lists(const TableCells& cells, const std::string& target, const TableSchema& schema) {
  const std::vector<Record>& rows = cells.file.rows;
  const std::size_t column = cells.file.index_of(target);
  const CategoryIndex labels(schema.class_names, schema.rules);
  Array matrix = make_matrix(cells.file.name, rows.size(), schema.class_names.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (const std::string& name :
         labels_in(rows[i].cells[column], schema.label_separator.value(), schema.rules)) {
      const std::optional<int> label = labels.find(name);
      if (!label)
        cells.fail(rows[i], column,
                   "with a label that training does not have\n" +
                       did_you_mean(name, schema.class_names, "remove '" + printable(name) + "'"));
      set_element(matrix, i, *label, 1);
    }
  }
  return matrix;
}

std::size_t complete_column(const TableCells& cells, const std::string& name) {
  const std::size_t column = cells.file.index_of(name);
  for (const Record& row : cells.file.rows) {
    if (cells.is_missing(row, column))
      cells.fail(
          row, column,
          "a missing value, so the row belongs to neither side of the split\ncomplete it, or remove the row");
  }
  return column;
}

// The groups are numbered in alphabetical order, so the order of the rows changes nothing. Spellings that
// differ only in case are one group, since parting them would leak.
std::vector<double> read_groups(const TableCells& cells, std::size_t column) {
  const auto name_in = [&](const Record& row) { return case_folded(cells.text(row, column)); };
  std::map<std::string, double> numbers;
  for (const Record& row : cells.file.rows) numbers.emplace(name_in(row), 0);
  for (double next = 0; auto& entry : numbers) entry.second = next++;
  return transformed(cells.file.rows, [&](const Record& row) { return numbers.at(name_in(row)); });
}

// As numbers, dates such as 31012023, 52.2023, 01.23 and 2023.9 beside 2023.12 would come in the wrong order.
void check_numbers_are_no_dates(const TableCells& cells, std::size_t column) {
  static const std::regex year_last(R"((\d\d?[.,]?|[0-3]?\d[0-3]\d)(19|20)\d\d)");
  static const std::regex year_first(R"((19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?)");
  static const std::regex two_parts(R"([0-3]\d[.,]\d\d)");
  static const std::regex unpadded(R"((19|20)\d\d[.,]([1-9]|1[0-2]))");
  const auto matches = [column](const std::regex& pattern) {
    return [&pattern, column](const Record& row) {
      return row.cells[column].size() <= 8 && std::regex_match(row.cells[column], pattern);
    };
  };
  const auto all_match = [&](const std::regex& pattern) {
    return std::ranges::all_of(cells.file.rows, matches(pattern));
  };
  const auto any_matches = [&](const char* pattern) {
    return std::ranges::any_of(cells.file.rows, matches(std::regex(pattern)));
  };
  if ((all_match(year_last) && !all_match(year_first)) || (all_match(two_parts) && any_matches("0.*")) ||
      (all_match(unpadded) && any_matches(".*[.,]1[0-2]")))
    cells.fail(cells.file.rows.front(), column,
               "which looks like a date, and would be out of order as a number\nwrite it like 2023-01 or "
               "2023-01-31");
}

std::vector<double> read_times(const TableCells& cells, std::size_t column) {
  const ColumnKind kind = kind_of_column(cells, column);
  if (kind == ColumnKind::categories)
    cells.fail(column,
               "holds text, which has no order\nname a column of dates or numbers as data.split_order");
  if (kind == ColumnKind::numbers && cells.rules() >= DataRules::version_3)
    check_numbers_are_no_dates(cells, column);
  Column times{cells.file.header[column]};
  if (kind == ColumnKind::dates) times.dates = DateRule{};
  return read_quantities(cells, times);
}

}  // namespace

Array encode_inputs(const TableCells& cells, const TableSchema& schema, std::vector<std::string>& notes) {
  const std::vector<Record>& rows = cells.file.rows;
  Array inputs = make_matrix(cells.file.name, rows.size(), std::max<std::size_t>(schema.columns.size(), 1));
  nn::Pipeline<std::vector<std::string>> columns(cells.threads(), [&](std::vector<std::string>& own_notes) {
    std::ranges::move(own_notes, std::back_inserter(notes));
  });
  for (std::size_t position = 0; position < schema.columns.size(); ++position) {
    columns.add([&, position](std::vector<std::string>& own_notes) {
      own_notes.clear();
      const Column& input = schema.columns[position];
      if (!input.categories.empty()) return encode_categories(cells, input, position, inputs, own_notes);
      const std::vector<double> values = read_quantities(cells, input);
      for (std::size_t i = 0; i < rows.size(); ++i) set_element(inputs, i, position, values[i]);
    });
  }
  columns.finish();
  return inputs;
}

Array encode_targets(const TableCells& cells, const TableSchema& schema,
                     const std::vector<std::string>& targets, bool has_labels) {
  const std::vector<Record>& rows = cells.file.rows;
  if (schema.label_separator && !targets.empty()) return encode_label_lists(cells, targets.front(), schema);
  const CategoryIndex classes(schema.class_names, schema.rules);
  const auto label_of = [&](const Record& row, std::size_t column) {
    if (const std::optional<int> label = classes.find(cells.text(row, column))) return *label;
    cells.fail(row, column,
               "a class that training does not have\n" +
                   did_you_mean(row.cells[column], schema.class_names,
                                "remove the row, or name the class as data.ignore_label"));
  };
  Array matrix = make_matrix(cells.file.name, rows.size(), std::max<std::size_t>(targets.size(), 1));
  for (std::size_t target = 0; target < targets.size(); ++target) {
    const std::size_t column = cells.file.index_of(targets[target]);
    if (!has_labels && !cells.find_number(rows.front(), column) &&
        kind_of_column(cells, column) != ColumnKind::numbers)
      cells.fail(column,
                 "holds text, which this loss cannot learn\nuse one data.target with train.loss: "
                 "cross_entropy, or give data.label_separator");
    for (std::size_t i = 0; i < rows.size(); ++i)
      set_element(matrix, i, target, has_labels ? label_of(rows[i], column) : cells.number(rows[i], column));
  }
  return matrix;
}

SplitKeys read_split_columns(const TableCells& cells, const TableOptions& options) {
  SplitKeys keys;
  if (options.split_by) keys.groups = read_groups(cells, complete_column(cells, *options.split_by));
  if (options.split_order) keys.times = read_times(cells, complete_column(cells, *options.split_order));
  return keys;
}

}  // namespace gputrain
