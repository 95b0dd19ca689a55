// The keys of `format: csv`, which a manifest of pictures has too, and what a model remembers of its table.
#pragma once

#include "runtime/kinds/arrays/options.hpp"
#include "runtime/kinds/tables/dates.hpp"

namespace gputrain {

struct TableOptions {
  fs::path train;
  std::optional<fs::path> val;
  std::vector<std::string> targets, ignore, categorical, numeric;  // Column names.
  std::optional<std::string> id, image_column, split_by, split_order;
  std::string missing = "error";     // One of "error", "drop" and "fill".
  std::optional<char> decimal_mark;  // Empty if the mark is to be detected.
  std::optional<std::string> encoding, label_separator;
  std::optional<bool> has_header;  // If empty, there is one, and a doubtful one is refused.
  std::optional<std::vector<std::string>> missing_values;
  std::optional<DateOrder> date_order;
};

// The keys that tables and manifests share, beside data.train and data.val.
inline Keys table_keys() {
  return {"target",          "missing",    "decimal",  "header",   "missing_values",
          "label_separator", "date_order", "encoding", "split_by", "split_order"};
}

TableOptions read_table_options(const Value& section, DataSettings& data);
void configure_table_inference(const Preprocessing& model, const InferenceFiles& files, Config& config);

// A date counts as the days since `origin`, so that 32 bits can tell its seconds apart.
struct DateRule {
  DateOrder order = DateOrder::unknown;
  double origin = 0;  // In days since 1970 began.
};

// The value of a category that the model does not know. All inputs of its column are zero.
constexpr int no_category = -1;

// A Column is one input column of a table.
struct Column {
  std::string name;
  std::vector<std::string> categories;  // One one-hot input per category; empty for a numeric column.
  std::optional<double> fill;           // The value that replaces a missing number.
  std::optional<DateRule> dates;

  // Returns the number of the model's inputs that this column fills.
  int width() const { return categories.empty() ? 1 : static_cast<int>(categories.size()); }
};

// A DataSchema with a table's state in fields. Those that keep the value of a key have its name.
struct TableSchema : DataSchema {
  std::vector<Column> columns;
  std::optional<std::string> id_column, image_column, label_separator, encoding;
  std::string missing = "error";
  std::optional<std::vector<std::string>> missing_values;
  std::optional<char> decimal_mark;
  std::optional<char> delimiter;          // The delimiter of the file in which `decimal_mark` was found.
  std::optional<int> headerless_columns;  // The training table's number of columns, if it had no header.

  static TableSchema of(const DataSchema& schema);
  // Returns the schema with these fields in its state.
  DataSchema packed() const;
};

}  // namespace gputrain
