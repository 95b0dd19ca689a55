#include "runtime/kinds/tables/table_file.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/formats/foreign_files.hpp"
#include "runtime/formats/image.hpp"
#include "runtime/formats/text_file.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_table_bytes = 1 << 30;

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

// Returns the columns that are not read as numbers, such as dates. They must not influence the detection of
// the decimal mark.
std::set<std::size_t> find_non_numeric(const CsvFile& csv, const TableOptions& options,
                                       const TableSchema& schema, const std::vector<std::string>& required) {
  std::set<std::size_t> columns;
  if (!schema.columns.empty()) {
    for (std::size_t column = 0; column < csv.header.size(); ++column) columns.insert(columns.end(), column);
    for (const std::string& name : required) columns.erase(csv.index_of(name));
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

TableCells open_table(const fs::path& file, const TableOptions& options, const TableSchema& schema,
                      const std::vector<std::string>& targets) {
  std::vector<std::string> required = targets;
  for (const Column& column : schema.columns) required.push_back(column.name);
  const bool has_header = options.has_header.value_or(true);
  CsvFile csv = has_header ? parse_csv(file, read_table_text(file, options, schema), required)
                           : parse_headerless_csv(file, read_table_text(file, options, schema));
  if (!has_header) number_as_in_training(csv, schema, !targets.empty());
  const std::set<std::size_t> non_numeric = find_non_numeric(csv, options, schema, required);
  // The training table's decimal mark is a fallback only for a file with the same delimiter. Another
  // delimiter suggests another program or locale, and so perhaps another mark.
  const bool has_same_delimiter = schema.delimiter.value_or(csv.delimiter) == csv.delimiter;
  return {std::move(csv), options, schema.rules, non_numeric,
          has_same_delimiter ? schema.decimal_mark : std::nullopt};
}

}  // namespace gputrain
