#include "runtime/data/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/data/table_cells.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_table_bytes = 1 << 30;
constexpr std::size_t max_categories = 10'000;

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

std::map<std::string, std::size_t> index_by_name(const std::vector<std::string>& names) {
  std::map<std::string, std::size_t> numbers;
  for (const std::string& name : names) numbers.emplace(name, numbers.size());
  return numbers;
}

// Returns whether the first target's last value is the sum of the values above it.
bool last_row_is_sum(const Array& targets) {
  const std::int64_t width = targets.dimensions[1];
  double sum = 0;
  double largest = 0;
  int terms = 0;
  for (std::int64_t row = 0; row + 1 < targets.samples(); ++row) {
    const double value = targets.at(row * width);
    sum += value;
    largest = std::max(largest, std::abs(value));
    terms += value != 0 ? 1 : 0;
  }
  const double last = targets.at((targets.samples() - 1) * width);
  // Spreadsheets save rounded values, so the sum may be inexact. The loose tolerance applies only to a value
  // that is far larger than the others, which is unlikely to come that close to their sum by chance.
  const double tolerance = std::abs(last) > 2 * largest ? 0.02 : 1e-6;
  return terms >= 5 && std::abs(sum) > 1e-6 && std::abs(last - sum) < tolerance * std::abs(sum);
}

// Returns whether the last row has a cell like "Total" that no other row has in that column.
bool last_row_has_summary_title(const std::vector<Record>& rows) {
  static const std::set<std::string> titles{"total", "totals", "grand total", "sum", "average", "mean"};
  for (std::size_t column = 0; column < rows.back().cells.size(); ++column) {
    const std::string& cell = rows.back().cells[column];
    const auto has_same_cell = [&](const Record& row) { return row.cells[column] == cell; };
    if (titles.contains(lowercase(cell)) && std::ranges::count_if(rows, has_same_cell) == 1)
      return rows.size() > 5;
  }
  return false;
}

// Refuses a table whose last row is a total or a mean. Classification needs no such check, because that row
// would have no label.
void check_no_totals(const CsvFile& file, const Array& targets) {
  if (last_row_is_sum(targets) || last_row_has_summary_title(file.rows))
    throw InputError(fmt::format(
        "{}: row {} holds the total or mean of the rows above it\nremove it, or move it up if it is a sample",
        file.name, file.rows.back().number));
}

// Reads the training and validation tables, and encodes both with the same columns and categories.
class TableReader {
 public:
  TableReader(const Settings& settings, const Encoding& trained_encoding, DataUse use)
      : settings_(settings), table_(settings.data.table), use_(use) {
    Encoding& encoding = result_.encoding;
    encoding = use == DataUse::train ? Encoding{.columns = trained_encoding.columns,
                                                .target_columns = table_.targets,
                                                .id_column = table_.id}
                                     : trained_encoding;
    encoding.missing = table_.missing;
  }

  SourceArrays read() {
    TableCells train = open(table_.train);
    Encoding& encoding = result_.encoding;
    encoding.decimal_mark = train.decimal_mark();
    encoding.delimiter = train.file.delimiter;
    if (encoding.columns.empty()) {
      for (const std::size_t column : input_columns(train))
        encoding.columns.push_back({train.file.header[column]});
      apply_missing_policy(train);
      for (Column& column : encoding.columns) infer_column(train, column);
    } else {
      if (use_ == DataUse::train) check_same_columns(train);
      apply_missing_policy(train);
    }
    if (use_ == DataUse::train && has_labels()) find_class_names(train);
    result_.train = encode(train);
    if (table_.val) {
      TableCells val = open(*table_.val);
      apply_missing_policy(val);
      result_.val = encode(val);
    }
    return std::move(result_);
  }

 private:
  // Returns whether the target column holds classes rather than quantities.
  bool has_labels() const {
    return settings_.train.loss == nn::LossKind::cross_entropy && result_.encoding.target_columns.size() == 1;
  }
  std::vector<std::string> targets() const {
    return use_ == DataUse::predict ? std::vector<std::string>() : result_.encoding.target_columns;
  }

  static bool is_listed(const std::vector<std::string>& names, const TableCells& cells, std::size_t column) {
    return std::ranges::any_of(names,
                               [&](const std::string& name) { return cells.file.index_of(name) == column; });
  }

  TableCells open(const fs::path& file) const {
    std::vector<std::string> required = targets();
    for (const Column& column : result_.encoding.columns) required.push_back(column.name);
    CsvFile csv = parse_csv(file, read_file(file, "the table", max_table_bytes), required);
    // Columns that are not read as numbers, such as dates, must not influence the detection of the decimal
    // mark.
    std::set<std::size_t> non_numeric;
    for (const auto* names : {&table_.ignore, &table_.categorical}) {
      for (const std::string& name : *names) non_numeric.insert(csv.find(name).value_or(csv.header.size()));
    }
    for (std::size_t column = 0; column < csv.header.size(); ++column) {
      const bool is_required =
          std::ranges::any_of(required, [&](const std::string& name) { return csv.find(name) == column; });
      if (result_.encoding.columns.empty() ? table_.id && csv.find(*table_.id) == column : !is_required)
        non_numeric.insert(column);
    }
    // The training table's decimal mark is a fallback only for a file with the same delimiter. Another
    // delimiter suggests another program or locale, and so perhaps another mark.
    const bool has_same_delimiter = result_.encoding.delimiter.value_or(csv.delimiter) == csv.delimiter;
    return {std::move(csv), table_.decimal_mark, non_numeric,
            has_same_delimiter ? result_.encoding.decimal_mark : std::nullopt};
  }

  std::vector<std::size_t> input_columns(const TableCells& cells) const {
    std::set<std::size_t> excluded;
    for (const auto* names : {&table_.targets, &table_.ignore}) {
      for (const std::string& name : *names) excluded.insert(cells.file.index_of(name));
    }
    if (table_.id) excluded.insert(cells.file.index_of(*table_.id));
    std::vector<std::size_t> columns;
    for (std::size_t column = 0; column < cells.file.header.size(); ++column) {
      if (excluded.contains(column)) continue;
      if (cells.file.header[column].starts_with("unnamed "))
        cells.fail(column,
                   "has values but no name, like the row numbers that pandas and R save\nname it, or list it "
                   "in data.ignore");
      columns.push_back(column);
    }
    if (columns.empty())
      settings_.refuse("data.target",
                       "and data.ignore leave no column to learn from\ncheck that the file's values are "
                       "separated by commas, semicolons or tabs");
    return columns;
  }

  // Refuses a table whose input columns differ from those that the starting weights were trained on.
  void check_same_columns(const TableCells& cells) const {
    std::set<std::size_t> stored;
    for (const Column& column : result_.encoding.columns) stored.insert(cells.file.index_of(column.name));
    const std::vector<std::size_t> wanted = input_columns(cells);
    for (std::size_t column = 0; column < cells.file.header.size(); ++column) {
      if (stored.contains(column) == (std::ranges::count(wanted, column) > 0)) continue;
      cells.fail(
          column,
          stored.contains(column)
              ? "is an input of model.weights, and not of this run\nkeep its inputs, or start without it"
              : "is not an input of model.weights\nlist it in data.ignore, or start without those weights");
    }
  }

  // Applies data.missing: drops or refuses the rows that lack a needed value. Any value that is still missing
  // afterwards is one to be filled in.
  void apply_missing_policy(TableCells& cells) {
    std::vector<std::size_t> needed;
    for (const std::string& name : targets()) needed.push_back(cells.file.index_of(name));
    for (const Column& column : result_.encoding.columns) {
      if (table_.missing != "fill") needed.push_back(cells.file.index_of(column.name));
    }
    const auto dropped = static_cast<std::int64_t>(std::erase_if(cells.file.rows, [&](const Record& row) {
      const auto missing =
          std::ranges::find_if(needed, [&](std::size_t column) { return is_missing(row.cells[column]); });
      if (missing == needed.end() || table_.missing == "drop") return missing != needed.end();
      const bool is_target = missing - needed.begin() < std::ssize(targets());
      cells.fail(row, *missing,
                 fmt::format("a missing value\ncomplete it, or set data.missing to drop{}",
                             is_target ? "" : " or fill"));
    }));
    if (cells.file.rows.empty())
      throw InputError(cells.file.name +
                       " has a missing value in every row\nlist the emptiest columns in data.ignore");
    if (dropped > 0)
      result_.notes.push_back(
          fmt::format("dropped {} of {} with missing values", counted(dropped, "row"), cells.file.name));
  }

  // Returns a column's categories: numbers in numeric order, then texts in alphabetical order. It refuses a
  // column with too many values, adding `remedy` to the message, and undeclared categories that differ only
  // in case or trailing dots.
  std::vector<std::string> distinct_values(const TableCells& cells, std::size_t column, const char* remedy) {
    std::map<std::string, int> distinct;
    std::map<std::string, std::string> by_lowercase;
    const bool is_declared = is_listed(table_.categorical, cells, column);
    for (const Record& row : cells.file.rows) {
      const std::string value = cells.text(row, column);
      const std::string& earlier =
          by_lowercase.try_emplace(lowercase(value.substr(0, value.find_last_not_of(". ") + 1)), value)
              .first->second;
      if (earlier != value && !is_declared)
        cells.fail(row, column,
                   fmt::format("and an earlier row '{}'\nspell them alike, or list the column in "
                               "data.categorical if they differ",
                               printable(earlier)));
      ++distinct[value];
    }
    const std::size_t rows = cells.file.rows.size();
    if (distinct.size() > max_categories || (!is_declared && rows >= 20 && 2 * distinct.size() > rows))
      cells.fail(column, fmt::format("has {} different values in {} rows, too many to be categories\n{}",
                                     distinct.size(), rows, remedy));
    std::vector<std::string> values;
    for (const auto& counted_value : distinct) values.push_back(counted_value.first);
    if (const auto singleton =
            std::ranges::find_if(distinct, [](const auto& entry) { return entry.second == 1; });
        singleton != distinct.end())
      result_.notes.push_back(
          fmt::format("the column '{}' has values that occur only once, such as '{}'; check their spelling",
                      cells.file.header[column], singleton->first));
    std::ranges::stable_sort(
        values, {}, [](const std::string& value) { return parse_decimal(value, '.').value_or(HUGE_VAL); });
    return values;
  }

  // Gives a categorical column its categories, and a numeric column its mean as the fill value.
  void infer_column(const TableCells& cells, Column& input) {
    const std::size_t column = cells.file.index_of(input.name);
    if (is_listed(table_.categorical, cells, column) || !cells.holds_numbers(column)) {
      input.categories = distinct_values(cells, column, "list it in data.ignore, or name it as data.id");
      return;
    }
    double sum = 0;
    double count = 0;
    for (const Record& row : cells.file.rows) {
      if (is_missing(row.cells[column])) continue;
      sum += cells.number(row, column);
      ++count;
    }
    input.fill = count > 0 ? sum / count : 0;
  }

  void find_class_names(const TableCells& cells) {
    const std::size_t column = cells.file.index_of(table_.targets.front());
    const char* remedy = "to learn a quantity, set train.loss to mse";
    for (const Record& row : cells.file.rows) {
      const std::string label = cells.text(row, column);
      const bool is_fraction =
          !parse_number<std::int64_t>(label) && (parse_decimal(label, '.') || parse_decimal(label, ','));
      if (is_fraction && !is_listed(table_.categorical, cells, column))
        cells.fail(row, column, fmt::format("which is not a class\n{}", remedy));
    }
    result_.encoding.class_names = distinct_values(cells, column, remedy);
    if (result_.encoding.class_names.size() < 2)
      cells.fail(column, "has one value in every row\nname a data.target that varies");
  }

  Array encode_inputs(const TableCells& cells) {
    const std::vector<Record>& rows = cells.file.rows;
    std::size_t width = 0;
    for (const Column& column : result_.encoding.columns)
      width += std::max<std::size_t>(column.categories.size(), 1);
    Array inputs = make_matrix(cells.file.name, rows.size(), width);
    std::size_t first = 0;
    for (const Column& input : result_.encoding.columns) {
      const std::size_t column = cells.file.index_of(input.name);
      const auto categories = index_by_name(input.categories);
      std::vector<std::string> unknown;
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (categories.empty()) {
          set_element(
              inputs, i, first,
              is_missing(rows[i].cells[column]) ? input.fill.value_or(0) : cells.number(rows[i], column));
        } else if (const auto found = categories.find(cells.text(rows[i], column));
                   found != categories.end()) {
          set_element(inputs, i, first + found->second, 1);
        } else {
          unknown.push_back(rows[i].cells[column]);
        }
      }
      first += std::max<std::size_t>(categories.size(), 1);
      if (unknown.empty()) continue;
      result_.notes.push_back(
          fmt::format("in {} of {}, '{}' has a value that training did not have, such as '{}'; it counts as "
                      "none of the categories",
                      counted(std::ssize(unknown), "row"), cells.file.name, input.name, unknown.front()));
    }
    return inputs;
  }

  Array encode_targets(const TableCells& cells) const {
    const std::vector<std::string> names = targets();
    const std::vector<std::string>& classes = result_.encoding.class_names;
    const auto labels = index_by_name(classes);
    Array matrix =
        make_matrix(cells.file.name, cells.file.rows.size(), std::max<std::size_t>(names.size(), 1));
    for (std::size_t target = 0; target < names.size(); ++target) {
      const std::size_t column = cells.file.index_of(names[target]);
      for (std::size_t i = 0; i < cells.file.rows.size(); ++i) {
        const Record& row = cells.file.rows[i];
        if (!has_labels() && i == 0 && !cells.holds_numbers(column))
          cells.fail(
              column,
              "holds text, which this loss cannot learn\nuse one data.target with train.loss: cross_entropy");
        const auto label = labels.find(cells.text(row, column));
        if (has_labels() && label == labels.end())
          cells.fail(row, column,
                     fmt::format("a class that training does not have\ndid you mean '{}'?",
                                 printable(nearest(row.cells[column], classes))));
        set_element(matrix, i, target,
                    has_labels() ? static_cast<double>(label->second) : cells.number(row, column));
      }
    }
    return matrix;
  }

  ArrayPair encode(const TableCells& cells) {
    ArrayPair pair{encode_inputs(cells), encode_targets(cells)};
    if (use_ != DataUse::predict && !has_labels()) check_no_totals(cells.file, pair.targets);
    const std::optional<std::string>& id = result_.encoding.id_column;
    const std::optional<std::size_t> id_index = id ? cells.file.find(*id) : std::nullopt;
    if (!id_index && use_ == DataUse::predict) result_.encoding.id_column.reset();
    for (const Record& row : cells.file.rows)
      pair.names.push_back(id_index ? row.cells[*id_index] : std::to_string(row.number));
    return pair;
  }

  const Settings& settings_;
  const TableSettings& table_;
  DataUse use_;
  SourceArrays result_;
};

}  // namespace

SourceArrays read_tables(const Settings& settings, const Encoding& trained_encoding, DataUse use) {
  return TableReader(settings, trained_encoding, use).read();
}

}  // namespace gputrain
