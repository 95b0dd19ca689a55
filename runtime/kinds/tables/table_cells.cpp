#include "runtime/kinds/tables/table_cells.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>

#include "runtime/base/text.hpp"
#include "runtime/formats/foreign_files.hpp"
#include "runtime/formats/image.hpp"
#include "runtime/formats/parquet.hpp"
#include "runtime/formats/text_file.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_table_bytes = 1 << 30;

bool ends_in_digit(const std::string& text) { return !text.empty() && is_digit(text.back()); }

std::string read_table_text(const fs::path& file, const TableOptions& options, const TableSchema& schema) {
  std::string bytes = read_unpacked(file, "the table", max_table_bytes);
  refuse_foreign_file(file, bytes);
  if (bytes.starts_with("\x93NUMPY") || image_format_of(bytes))
    throw InputError(fmt::format("{} is {}, not a table\nname a CSV file", file.string(),
                                 image_format_of(bytes) ? "a picture" : "a .npy array"));
  // The encoding that a model was trained with describes that table. It does not apply to a new one in UTF-8.
  const bool uses_stored =
      !options.encoding && schema.encoding && (!is_utf8(bytes) || bytes.find('\0') != std::string::npos);
  return to_utf8(file, std::move(bytes), uses_stored ? schema.encoding : options.encoding, "\"CSV UTF-8\"",
                 !options.val);
}

// Gives the columns of a table without a header the numbers that they had in training. A table to predict
// from may lack the targets.
void number_as_in_training(CsvFile& csv, const TableSchema& schema, bool needs_targets) {
  const int trained = schema.headerless_columns.value_or(std::ssize(csv.header));
  if (std::ssize(csv.header) == trained) return;
  if (needs_targets || std::ssize(csv.header) + std::ssize(schema.target_columns) != trained)
    throw InputError(
        fmt::format("{} has {}, and the training table had {}\nwithout a header, both need the same columns "
                    "in the same order",
                    csv.name, counted(std::ssize(csv.header), "column"), trained));
  csv.header.clear();
  for (int number = 1; number <= trained; ++number) {
    if (std::ranges::count(schema.target_columns, std::to_string(number)) == 0)
      csv.header.push_back(std::to_string(number));
  }
  csv.header.resize(csv.rows.front().cells.size());
  csv.columns = NameIndex(csv.header);
}

CsvFile read_csv(const fs::path& file, const TableOptions& options, const TableSchema& schema,
                 const std::vector<std::string>& targets) {
  std::vector<std::string> required = targets;
  for (const Column& column : schema.columns) required.push_back(column.name);
  const bool has_header = options.has_header.value_or(true);
  if (is_parquet(file) && (!has_header || options.decimal_mark == ','))
    throw InputError(file.string() +
                     " is a Parquet file, which names its columns and stores numbers as such\nremove "
                     "data.header and data.decimal");
  CsvFile csv = is_parquet(file) ? table_of_rows(file, read_parquet_rows(file, max_table_bytes), required)
                : has_header     ? parse_csv(file, read_table_text(file, options, schema), required)
                                 : parse_headerless_csv(file, read_table_text(file, options, schema));
  if (!has_header) number_as_in_training(csv, schema, !targets.empty());
  return csv;
}

// Returns the columns that are not read as numbers, such as dates. They must not influence the detection of
// the decimal mark.
std::set<std::size_t> find_non_numeric(const CsvFile& csv, const TableOptions& options,
                                       const TableSchema& schema, const std::vector<std::string>& targets) {
  std::set<std::size_t> columns;
  if (!schema.columns.empty()) {
    for (std::size_t column = 0; column < csv.header.size(); ++column) columns.insert(columns.end(), column);
    for (const std::string& name : targets) columns.erase(csv.index_of(name));
    for (const Column& column : schema.columns) columns.erase(csv.index_of(column.name));
  }
  const auto add = [&](const std::string& name) {
    columns.insert(csv.find(name).value_or(csv.header.size()));
  };
  std::ranges::for_each(options.ignore, add);
  std::ranges::for_each(options.categorical, add);
  if (options.label_separator) add(options.targets.front());
  if (options.id && schema.columns.empty()) add(*options.id);
  for (const Column& column : schema.columns) {
    if ((!column.categories.empty() || column.dates) && schema.rules != DataRules::original) add(column.name);
  }
  return columns;
}

}  // namespace

TableCells::TableCells(const fs::path& path, const TableOptions& options, const TableSchema& schema,
                       const std::vector<std::string>& targets)
    : file(read_csv(path, options, schema, targets)),
      rules_(schema.rules),
      stated_order_(options.date_order),
      non_numeric_(find_non_numeric(file, options, schema, targets)),
      file_mark_(options.decimal_mark),
      decimal_marks_(file.header.size(), file_mark_) {
  if (options.missing_values) {
    missing_texts_ = {""};
    for (const std::string& spelling : *options.missing_values) {
      missing_texts_.insert(case_folded(trimmed(spelling)));
      if (const std::optional<double> number = parse_decimal(spelling, '.')) missing_numbers_.insert(*number);
    }
  }
  may_number_be_missing_ = std::ranges::any_of(missing_texts_, ends_in_digit);
  if (file_mark_) return;
  // Each column takes its mark from its first cell that is a number with only one of the two marks.
  std::set<char> marks_seen;
  for (std::size_t column = 0; column < file.header.size(); ++column) {
    for (auto row = file.rows.begin();
         row != file.rows.end() && !decimal_marks_[column] && may_be_numeric(column); ++row) {
      const std::string& cell = row->cells[column];
      if (cell.find_first_of(".,") == std::string::npos) continue;
      const bool with_point = parse_decimal(cell, '.').has_value();
      if (with_point != parse_decimal(cell, ',').has_value())
        decimal_marks_[column] = *marks_seen.insert(with_point ? '.' : ',').first;
    }
  }
  // If the columns disagree, each keeps its own mark, and the file has none.
  if (marks_seen.size() > 1) return;
  // The training table's decimal mark is a fallback only for a file with the same delimiter. Another
  // delimiter suggests another program or locale, and so perhaps another mark.
  const bool has_same_delimiter =
      !is_parquet(path) && schema.delimiter.value_or(file.delimiter) == file.delimiter;
  const std::optional<char> training_mark = has_same_delimiter ? schema.decimal_mark : std::nullopt;
  file_mark_ = marks_seen.empty() ? training_mark : *marks_seen.begin();
  // A semicolon delimiter suggests decimal commas, even if some column, such as coordinates, has decimal
  // points. In that case the file's mark is not imposed on columns that contain commas.
  const bool commas_may_be_decimal = file.delimiter == ';' && file_mark_ == '.' && training_mark != '.';
  for (std::size_t column = 0; column < file.header.size(); ++column) {
    const auto has_comma = [&](const CsvFile::Record& row) {
      return row.cells[column].find(',') != std::string::npos;
    };
    if (!commas_may_be_decimal || std::ranges::none_of(file.rows, has_comma))
      decimal_marks_[column] = file_mark_;
  }
}

int TableCells::threads() const { return file.rows.size() < 2000 ? 0 : usable_cpu_count(); }

bool TableCells::means_missing(const std::string& text) const {
  return (may_number_be_missing_ || !ends_in_digit(text)) && missing_texts_.contains(case_folded(text));
}

bool TableCells::is_missing(const CsvFile::Record& row, std::size_t column) const {
  if (means_missing(row.cells[column])) return true;
  const std::optional<double> number = missing_numbers_.empty() ? std::nullopt : find_number(row, column);
  return number && missing_numbers_.contains(*number);
}

std::optional<double> TableCells::find_number(const CsvFile::Record& row, std::size_t column) const {
  return parse_decimal(row.cells[column], decimal_marks_[column].value_or('.'));
}

double TableCells::number(const CsvFile::Record& row, std::size_t column) const {
  const std::string& cell = row.cells[column];
  const std::optional<char>& mark = decimal_marks_[column];
  const std::optional<double> value = find_number(row, column);
  if (!value && mark && parse_decimal(cell, *mark == '.' ? ',' : '.')) {
    fail(row, column,
         fmt::format(
             "which is not a number with a decimal {} like the others\ncorrect it, or check data.decimal",
             *mark == '.' ? "point" : "comma"));
  }
  if (!value) {
    fail(row, column,
         "which is not a number\ncorrect it, without units or symbols; or list the column in "
         "data.categorical or data.ignore, or this text in data.missing_values");
  }
  if (!mark && (file.delimiter != ',' || cell.find(',') != std::string::npos) &&
      parse_decimal(cell, ',') != value)
    fail(row, column,
         "in which the mark could stand before decimals or between thousands\nsay which with --set "
         "data.decimal=point or =comma");
  return *value;
}

std::string TableCells::text(const CsvFile::Record& row, std::size_t column) const {
  const std::string& cell = row.cells[column];
  if (is_missing(row, column)) return "";
  if (cell.size() > 1 && cell[0] == '0' && std::isdigit(static_cast<unsigned char>(cell[1])) != 0)
    return cell;
  const std::optional<double> value = find_number(row, column);
  if (rules_ != DataRules::original && (!value || cell.find_first_of("eE+") != std::string::npos))
    return composed(cell);
  return value && std::abs(*value) < 0x1p53 && *value == std::floor(*value)
             ? std::to_string(static_cast<std::int64_t>(*value))
             : cell;
}

void TableCells::fail(const CsvFile::Record& row, std::size_t column, const std::string& problem) const {
  throw InputError(fmt::format("{}: row {}, column '{}' holds '{}', {}", file.name, row.number,
                               printable(file.header[column]), printable(row.cells[column].substr(0, 100)),
                               problem));
}

void TableCells::fail(std::size_t column, const std::string& problem) const {
  throw InputError(fmt::format("{}: the column '{}' {}", file.name, printable(file.header[column]), problem));
}

}  // namespace gputrain
