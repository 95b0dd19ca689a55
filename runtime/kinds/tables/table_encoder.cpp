#include "runtime/kinds/tables/table_encoder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/base/text.hpp"
#include "runtime/kinds/tables/one_hot.hpp"
#include "runtime/kinds/tables/table_columns.hpp"
#include "runtime/kinds/tables/table_dates.hpp"
#include "runtime/kinds/tables/table_labels.hpp"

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

void encode_categories(const TableCells& cells, const Column& input, DataRules rules, std::size_t position,
                       Array& inputs, std::vector<std::string>& notes) {
  const std::size_t column = cells.file.index_of(input.name);
  const CategoryIndex categories(input.categories, rules);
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
      fmt::format("in {} of {}, '{}' has a value that training did not have, such as '{}'; it counts as "
                  "none of the categories",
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

}  // namespace

std::vector<double> read_quantities(const TableCells& cells, const Column& input,
                                    std::optional<DateOrder> stated_order) {
  const std::size_t column = cells.file.index_of(input.name);
  const DateOrder order =
      input.dates ? find_date_order(cells, column, stated_order, input.dates->order) : DateOrder::unknown;
  std::vector<double> values(cells.file.rows.size());
  std::ranges::transform(cells.file.rows, values.begin(), [&](const Record& row) {
    if (cells.is_missing(row, column)) return input.fill.value_or(NAN);
    return input.dates ? date_at(cells, row, column, order) - input.dates->origin : cells.number(row, column);
  });
  return values;
}

Array encode_inputs(const TableCells& cells, const TableSchema& schema, std::optional<DateOrder> stated_order,
                    std::vector<std::string>& notes) {
  const std::vector<Record>& rows = cells.file.rows;
  Array inputs = make_matrix(cells.file.name, rows.size(), std::max<std::size_t>(schema.columns.size(), 1));
  for (std::size_t position = 0; position < schema.columns.size(); ++position) {
    const Column& input = schema.columns[position];
    if (!input.categories.empty()) {
      encode_categories(cells, input, schema.rules, position, inputs, notes);
      continue;
    }
    const std::vector<double> values = read_quantities(cells, input, stated_order);
    for (std::size_t i = 0; i < rows.size(); ++i) set_element(inputs, i, position, values[i]);
  }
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

}  // namespace gputrain
