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

Array matrix_of(const std::string& name, std::size_t rows, std::size_t width) {
  Array array{name,
              {static_cast<std::int64_t>(rows), static_cast<std::int64_t>(width)},
              {ElementType::floating, sizeof(double)}};
  array.bytes.resize(checked_byte_count(array));
  return array;
}

void put(Array& matrix, std::size_t row, std::size_t column, double value) {
  std::memcpy(&matrix.bytes[(row * matrix.dimensions[1] + column) * sizeof value], &value, sizeof value);
}

std::map<std::string, std::size_t> numbered_names(const std::vector<std::string>& names) {
  std::map<std::string, std::size_t> numbers;
  for (const std::string& name : names) numbers.emplace(name, numbers.size());
  return numbers;
}

bool ends_with_a_sum(const Array& targets) {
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
  // Spreadsheets save rounded values. Only a row that dwarfs the others is unlikely to come that close by
  // chance.
  const double tolerance = std::abs(last) > 2 * largest ? 0.02 : 1e-6;
  return terms >= 5 && std::abs(sum) > 1e-6 && std::abs(last - sum) < tolerance * std::abs(sum);
}

bool ends_with_a_summary_title(const std::vector<Record>& rows) {
  static const std::set<std::string> titles{"total", "totals", "grand total", "sum", "average", "mean"};
  for (std::size_t column = 0; column < rows.back().cells.size(); ++column) {
    const std::string& cell = rows.back().cells[column];
    const auto has_it = [&](const Record& row) { return row.cells[column] == cell; };
    if (titles.contains(lowercase(cell)) && std::ranges::count_if(rows, has_it) == 1) return rows.size() > 5;
  }
  return false;
}

// With classes, such a row shows by its missing label.
void check_no_totals(const CsvFile& file, const Array& targets) {
  if (ends_with_a_sum(targets) || ends_with_a_summary_title(file.rows))
    throw InputError(fmt::format(
        "{}: row {} holds the total or mean of the rows above it\nremove it, or move it up if it is a sample",
        file.name, file.rows.back().number));
}

class TableReader {
 public:
  TableReader(const Settings& settings, const Encoding& known, DataUse use)
      : settings_(settings), table_(settings.data.table), use_(use) {
    Encoding& encoding = sources_.encoding;
    encoding =
        use == DataUse::train
            ? Encoding{.columns = known.columns, .target_columns = table_.targets, .id_column = table_.id}
            : known;
    encoding.missing = table_.missing;
  }

  Sources read() {
    TableCells train = open(table_.train);
    Encoding& encoding = sources_.encoding;
    encoding.decimal_mark = train.decimal_mark();
    encoding.delimiter = train.file.delimiter;
    if (encoding.columns.empty()) {
      for (const std::size_t column : input_columns(train))
        encoding.columns.push_back({train.file.header[column]});
      settle_missing(train);
      for (Column& column : encoding.columns) describe(train, column);
    } else {
      if (use_ == DataUse::train) check_same_columns(train);
      settle_missing(train);
    }
    if (use_ == DataUse::train && has_labels()) name_classes(train);
    sources_.train = encode(train);
    if (table_.val) {
      TableCells val = open(*table_.val);
      settle_missing(val);
      sources_.val = encode(val);
    }
    return std::move(sources_);
  }

 private:
  bool has_labels() const {
    return settings_.train.loss == nn::LossKind::cross_entropy &&
           sources_.encoding.target_columns.size() == 1;
  }
  std::vector<std::string> targets() const {
    return use_ == DataUse::predict ? std::vector<std::string>() : sources_.encoding.target_columns;
  }

  static bool is_listed(const std::vector<std::string>& names, const TableCells& cells, std::size_t column) {
    return std::ranges::any_of(names,
                               [&](const std::string& name) { return cells.file.index_of(name) == column; });
  }

  TableCells open(const fs::path& file) const {
    std::vector<std::string> required = targets();
    for (const Column& column : sources_.encoding.columns) required.push_back(column.name);
    CsvFile csv = parse_csv(file, read_file(file, "the table", max_table_bytes), required);
    // What is not read as numbers, such as dates, says nothing of how numbers are written.
    std::set<std::size_t> unread;
    for (const auto* names : {&table_.ignore, &table_.categorical}) {
      for (const std::string& name : *names) unread.insert(csv.find(name).value_or(csv.header.size()));
    }
    for (std::size_t column = 0; column < csv.header.size(); ++column) {
      const bool is_required =
          std::ranges::any_of(required, [&](const std::string& name) { return csv.find(name) == column; });
      if (sources_.encoding.columns.empty() ? table_.id && csv.find(*table_.id) == column : !is_required)
        unread.insert(column);
    }
    // Another delimiter suggests another program or language, and so perhaps another mark.
    const bool is_saved_alike = sources_.encoding.delimiter.value_or(csv.delimiter) == csv.delimiter;
    return {std::move(csv), table_.decimal_mark, unread,
            is_saved_alike ? sources_.encoding.decimal_mark : std::nullopt};
  }

  std::vector<std::size_t> input_columns(const TableCells& cells) const {
    std::set<std::size_t> others;
    for (const auto* names : {&table_.targets, &table_.ignore}) {
      for (const std::string& name : *names) others.insert(cells.file.index_of(name));
    }
    if (table_.id) others.insert(cells.file.index_of(*table_.id));
    std::vector<std::size_t> columns;
    for (std::size_t column = 0; column < cells.file.header.size(); ++column) {
      if (others.contains(column)) continue;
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

  void check_same_columns(const TableCells& cells) const {
    std::set<std::size_t> stored;
    for (const Column& column : sources_.encoding.columns) stored.insert(cells.file.index_of(column.name));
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

  // Afterwards only values that are to be filled in are missing.
  void settle_missing(TableCells& cells) {
    std::vector<std::size_t> needed;
    for (const std::string& name : targets()) needed.push_back(cells.file.index_of(name));
    for (const Column& column : sources_.encoding.columns) {
      if (table_.missing != "fill") needed.push_back(cells.file.index_of(column.name));
    }
    const auto dropped = static_cast<std::int64_t>(std::erase_if(cells.file.rows, [&](const Record& row) {
      const auto gap =
          std::ranges::find_if(needed, [&](std::size_t column) { return is_missing(row.cells[column]); });
      if (gap == needed.end() || table_.missing == "drop") return gap != needed.end();
      const bool is_target = gap - needed.begin() < std::ssize(targets());
      cells.fail(row, *gap,
                 fmt::format("a missing value\ncomplete it, or set data.missing to drop{}",
                             is_target ? "" : " or fill"));
    }));
    if (cells.file.rows.empty())
      throw InputError(cells.file.name +
                       " has a missing value in every row\nlist the emptiest columns in data.ignore");
    if (dropped > 0)
      sources_.notes.push_back(
          fmt::format("dropped {} of {} with missing values", counted(dropped, "row"), cells.file.name));
  }

  // Numbers in their order, and then texts in theirs.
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
    if (const auto lone = std::ranges::find_if(distinct, [](const auto& entry) { return entry.second == 1; });
        lone != distinct.end())
      sources_.notes.push_back(
          fmt::format("the column '{}' has values that occur only once, such as '{}'; check their spelling",
                      cells.file.header[column], lone->first));
    std::ranges::stable_sort(
        values, {}, [](const std::string& value) { return parse_decimal(value, '.').value_or(HUGE_VAL); });
    return values;
  }

  void describe(const TableCells& cells, Column& described) {
    const std::size_t column = cells.file.index_of(described.name);
    if (is_listed(table_.categorical, cells, column) || !cells.holds_numbers(column)) {
      described.categories = distinct_values(cells, column, "list it in data.ignore, or name it as data.id");
      return;
    }
    double sum = 0;
    double count = 0;
    for (const Record& row : cells.file.rows) {
      if (is_missing(row.cells[column])) continue;
      sum += cells.number(row, column);
      ++count;
    }
    described.fill = count > 0 ? sum / count : 0;
  }

  void name_classes(const TableCells& cells) {
    const std::size_t column = cells.file.index_of(table_.targets.front());
    const char* remedy = "to learn a quantity, set train.loss to mse";
    for (const Record& row : cells.file.rows) {
      const std::string label = cells.text(row, column);
      const bool is_fraction =
          !parse_number<std::int64_t>(label) && (parse_decimal(label, '.') || parse_decimal(label, ','));
      if (is_fraction && !is_listed(table_.categorical, cells, column))
        cells.fail(row, column, fmt::format("which is not a class\n{}", remedy));
    }
    sources_.encoding.class_names = distinct_values(cells, column, remedy);
    if (sources_.encoding.class_names.size() < 2)
      cells.fail(column, "has one value in every row\nname a data.target that varies");
  }

  Array encode_inputs(const TableCells& cells) {
    const std::vector<Record>& rows = cells.file.rows;
    std::size_t width = 0;
    for (const Column& column : sources_.encoding.columns)
      width += std::max<std::size_t>(column.categories.size(), 1);
    Array inputs = matrix_of(cells.file.name, rows.size(), width);
    std::size_t first = 0;
    for (const Column& described : sources_.encoding.columns) {
      const std::size_t column = cells.file.index_of(described.name);
      const auto categories = numbered_names(described.categories);
      std::vector<std::string> unknown;
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (categories.empty()) {
          put(inputs, i, first,
              is_missing(rows[i].cells[column]) ? described.fill.value_or(0) : cells.number(rows[i], column));
        } else if (const auto found = categories.find(cells.text(rows[i], column));
                   found != categories.end()) {
          put(inputs, i, first + found->second, 1);
        } else {
          unknown.push_back(rows[i].cells[column]);
        }
      }
      first += std::max<std::size_t>(categories.size(), 1);
      if (unknown.empty()) continue;
      sources_.notes.push_back(
          fmt::format("in {} of {}, '{}' has a value that training did not have, such as '{}'; it counts as "
                      "none of the categories",
                      counted(std::ssize(unknown), "row"), cells.file.name, described.name, unknown.front()));
    }
    return inputs;
  }

  Array encode_targets(const TableCells& cells) const {
    const std::vector<std::string> names = targets();
    const std::vector<std::string>& classes = sources_.encoding.class_names;
    const auto labels = numbered_names(classes);
    Array matrix = matrix_of(cells.file.name, cells.file.rows.size(), std::max<std::size_t>(names.size(), 1));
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
        put(matrix, i, target, has_labels() ? static_cast<double>(label->second) : cells.number(row, column));
      }
    }
    return matrix;
  }

  ArrayPair encode(const TableCells& cells) {
    ArrayPair pair{encode_inputs(cells), encode_targets(cells)};
    if (use_ != DataUse::predict && !has_labels()) check_no_totals(cells.file, pair.targets);
    const std::optional<std::string>& id = sources_.encoding.id_column;
    const std::optional<std::size_t> id_index = id ? cells.file.find(*id) : std::nullopt;
    if (!id_index && use_ == DataUse::predict) sources_.encoding.id_column.reset();
    for (const Record& row : cells.file.rows)
      pair.names.push_back(id_index ? row.cells[*id_index] : std::to_string(row.number));
    return pair;
  }

  const Settings& settings_;
  const TableSettings& table_;
  DataUse use_;
  Sources sources_;
};

}  // namespace

Sources read_tables(const Settings& settings, const Encoding& known, DataUse use) {
  return TableReader(settings, known, use).read();
}

}  // namespace gputrain
