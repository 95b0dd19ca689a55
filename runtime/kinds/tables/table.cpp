#include "runtime/kinds/tables/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <regex>

#include "nn/core/pipeline.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/ledger.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/kinds/arrays/targets.hpp"
#include "runtime/kinds/tables/table_cells.hpp"
#include "runtime/kinds/tables/table_checks.hpp"
#include "runtime/kinds/tables/table_columns.hpp"
#include "runtime/kinds/tables/table_encoder.hpp"

namespace gputrain {
namespace {

using Record = CsvFile::Record;

std::vector<std::size_t> indices_of(const std::vector<std::string>& names, const TableCells& cells) {
  return transformed(names, [&](const std::string& name) { return cells.file.index_of(name); });
}

// Returns why a column that the config does not exclude can be no input, if there is a reason.
const char* find_uselessness(const TableCells& cells, std::size_t column) {
  if (std::ranges::all_of(cells.file.rows, [&](const Record& row) { return cells.is_missing(row, column); }))
    return "no row has a value there";
  const bool is_saved_index = cells.file.header[column].starts_with("Unnamed: 0");
  return is_saved_index ? "pandas gives that name to its row numbers" : nullptr;
}

bool names_pictures(const TableCells& cells, std::size_t column) {
  static const std::regex extension(R"(\.(png|tiff?|bmp|webp|jpe?g|gif))");
  return std::ranges::any_of(cells.file.rows, [&](const Record& row) {
    return std::regex_match(lowercase(fs::path(row.cells[column]).extension().string()), extension);
  });
}

// Reads the training and validation tables, and encodes both with the same columns and categories.
class TableReader {
 public:
  TableReader(const DataJob& job, const TableOptions& table)
      : job_(job), table_(table), schema_(TableSchema::of(job.trained_schema())) {
    if (job.use == DataUse::train) {
      schema_ = {{.target_columns = table.targets}, std::move(schema_.columns), table.id};
      schema_.label_separator = table.label_separator;
      schema_.encoding = table.encoding;
    }
    if (table_.image_column) schema_.id_column = schema_.image_column = table_.image_column;
    schema_.rules = job.rules();
    schema_.missing = table_.missing;
    schema_.missing_values = table_.missing_values;
    if (job.use != DataUse::predict) targets_ = schema_.target_columns;
  }

  SourceArrays read() {
    std::vector<std::string> required = targets_;
    if (table_.image_column) required.push_back(*table_.image_column);
    TableCells train(table_.train, table_, schema_, required);
    has_masks_ = table_.image_column && !targets_.empty() &&
                 names_pictures(train, train.file.index_of(targets_.front()));
    schema_.decimal_mark = train.decimal_mark();
    schema_.delimiter = train.file.delimiter;
    if (job_.use == DataUse::train) {
      if (!table_.has_header.value_or(true)) schema_.headerless_columns = train.file.header.size();
      for (const std::size_t column : indices_of(table_.categorical, train)) declared_.insert(column);
      for (const std::size_t column : indices_of(table_.numeric, train)) named_as_numbers_.insert(column);
      if (const auto& order = table_.split_order) named_as_numbers_.insert(train.file.index_of(*order));
    }
    job_.starts_a_run() && !table_.image_column ? choose_inputs(train) : drop_rows(train);
    if (job_.use == DataUse::train && has_labels()) find_class_names(train);
    if (job_.use == DataUse::train && table_.label_separator)
      schema_.class_names =
          find_labels(train, train.file.index_of(targets_.front()), *table_.label_separator);
    result_.train = encode(train);
    result_.split_keys = read_split_columns(train, table_);
    if (table_.val) {
      TableCells val(*table_.val, table_, schema_, required);
      drop_rows(val);
      result_.val = encode(val);
    }
    for (const Column& column : schema_.columns)
      result_.input_names.push_back(column.categories.empty() ? column.name : "");
    result_.schema = schema_.packed();
    return std::move(result_);
  }

 private:
  // What the user is told about an input column.
  struct Findings {
    std::string column;
    const char* remark = nullptr;
    std::vector<std::string> notes;
  };

  // Returns whether the target column holds classes rather than quantities.
  bool has_labels() const {
    return job_.targets == nn::TargetKind::classes && schema_.target_columns.size() == 1 && !has_masks_;
  }

  void choose_inputs(TableCells& cells) {
    if (!table_.has_header) check_header_is_names(cells, cells.file.index_of(targets_.front()));
    const std::set<std::size_t> candidates = candidate_inputs(cells);
    const bool has_trained_columns = !schema_.columns.empty();
    has_trained_columns ? check_same_columns(cells, candidates) : add_columns(cells, candidates);
    drop_rows(cells);
    nn::Pipeline<Findings> columns(cells.threads(), [&](const Findings& found) {
      result_.notes.insert(result_.notes.end(), found.notes.begin(), found.notes.end());
      if (found.remark != nullptr) remarks_[found.remark].push_back("'" + found.column + "'");
    });
    for (Column& column : schema_.columns) {
      columns.add([&](Findings& found) {
        found = {column.name};
        has_trained_columns ? add_new_categories(cells, column, found) : infer_column(cells, column, found);
      });
    }
    columns.finish();
    for (const auto& [text, columns] : remarks_)
      result_.notes.push_back(fmt::format(fmt::runtime(text), listed_briefly(columns)));
  }

  std::set<std::size_t> candidate_inputs(const TableCells& cells) const {
    std::set<std::size_t> columns;
    for (std::size_t column = 0; column < cells.file.header.size(); ++column)
      columns.insert(columns.end(), column);
    for (const auto* names : {&table_.targets, &table_.ignore}) {
      for (const std::size_t column : indices_of(*names, cells)) columns.erase(column);
    }
    if (table_.id) columns.erase(cells.file.index_of(*table_.id));
    // No group that is validated on occurs in training, so its name would teach nothing.
    if (const auto& group = table_.split_by; group && !declared_.contains(cells.file.index_of(*group)))
      columns.erase(cells.file.index_of(*group));
    for (const std::size_t column : columns) {
      if (cells.file.header[column].starts_with("unnamed "))
        cells.fail(
            column,
            fmt::format("has values but no name, like the row numbers of pandas and the row names of R\n"
                        "list '{}' in data.ignore, or name it as data.id",
                        cells.file.header[column]));
    }
    return columns;
  }

  void add_columns(const TableCells& cells, const std::set<std::size_t>& candidates) {
    for (const std::size_t column : candidates) {
      const std::string& name = cells.file.header[column];
      if (const char* reason = find_uselessness(cells, column))
        remarks_[std::string("left out the column {}, since ") + reason].push_back("'" + name + "'");
      else
        schema_.columns.push_back({name});
    }
    if (schema_.columns.empty())
      job_.refuse("data.target",
                  "and data.ignore leave no column to learn from\ncheck that the file's values are separated "
                  "by commas, semicolons or tabs");
  }

  // Refuses a table whose input columns differ from those that the starting weights were trained on.
  void check_same_columns(const TableCells& cells, std::set<std::size_t> candidates) const {
    for (const Column& input : schema_.columns) {
      if (const std::size_t column = cells.file.index_of(input.name); candidates.erase(column) == 0)
        cells.fail(column,
                   "is an input of model.weights, and not of this run\nkeep its inputs, or start without it");
    }
    for (const Column& input : schema_.columns) {
      if (const std::size_t column = cells.file.index_of(input.name);
          input.categories.empty() && declared_.contains(column))
        cells.fail(
            column,
            "is a number to model.weights\ntake it out of data.categorical, or start without those weights");
    }
    for (const std::size_t column : candidates) {
      if (find_uselessness(cells, column) == nullptr)
        cells.fail(
            column,
            "is not an input of model.weights\nlist it in data.ignore, or start without those weights");
    }
  }

  // Gives a categorical column its categories, and a numeric column its mean as the fill value.
  void infer_column(const TableCells& cells, Column& input, Findings& found) const {
    const std::vector<Record>& rows = cells.file.rows;
    const std::size_t column = cells.file.index_of(input.name);
    const bool is_declared = declared_.contains(column);
    const bool is_numeric = std::ranges::count(indices_of(table_.numeric, cells), column) > 0;
    if (is_declared && is_numeric)
      cells.fail(column, "is in both data.categorical and data.numeric\nkeep it in one");
    const ColumnKind kind = is_declared  ? ColumnKind::categories
                            : is_numeric ? ColumnKind::numbers
                                         : kind_of_column(cells, column);
    if (kind == ColumnKind::dates) input.dates = {find_date_order(cells, column)};
    if (std::ranges::all_of(
            rows, [&](const Record& row) { return row.cells[column] == rows.front().cells[column]; }))
      found.remark = "every row has the same value in the column {}, so nothing can be learned from it";
    if (kind == ColumnKind::categories) {
      input.categories = find_categories(cells, column, is_declared,
                                         "list it in data.ignore, or name it as data.id", found.notes);
      return;
    }
    if (!named_as_numbers_.contains(column) && counts_rows(cells, column))
      cells.fail(column,
                 "only numbers the rows, which gives the targets away if the rows were ever sorted\nlist it "
                 "in data.ignore, or name it as data.id; if it is a quantity, list it in data.numeric");
    std::vector<double> values = read_quantities(cells, input);
    std::erase_if(values, [](double value) { return std::isnan(value); });
    if (values.empty()) values.push_back(0);
    const double origin = input.dates ? (input.dates->origin = std::floor(std::ranges::min(values))) : 0;
    input.fill =
        std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size()) - origin;
  }

  void add_new_categories(const TableCells& cells, Column& input, Findings& found) const {
    if (input.categories.empty()) return;
    const CategoryIndex known(input.categories, schema_.rules);
    const std::size_t column = cells.file.index_of(input.name);
    const std::size_t count_before = input.categories.size();
    // The starting weights have settled that this column holds categories.
    for (std::string& value :
         find_categories(cells, column, true, "start without model.weights", found.notes)) {
      if (!known.find(value)) input.categories.push_back(std::move(value));
    }
    if (input.categories.size() > count_before)
      found.remark = "the column {} has categories that model.weights lacks; they get new inputs";
  }

  void find_class_names(const TableCells& cells) {
    const std::size_t column = cells.file.index_of(targets_.front());
    const char* remedy = "to learn a quantity, set train.loss to mse";
    std::unordered_map<std::string, std::int64_t> counts;
    for (const Record& row : cells.file.rows) {
      const std::string label = cells.text(row, column);
      const bool is_fraction =
          label.find_first_of(".,") != std::string::npos && parse_with_either_mark(label);
      if (is_fraction && !declared_.contains(column))
        cells.fail(row, column, fmt::format("which is not a class\n{}", remedy));
      if (!job_.starts_a_run() || declared_.contains(column)) continue;
      if (is_written_as_list(label) && label.find_first_of("'\"") == 1)
        cells.fail(row, column, "which is a list of labels\nset data.label_separator to ','");
      ++counts[label];
    }
    schema_.class_names = find_categories(cells, column, declared_.contains(column), remedy, result_.notes);
    std::map<double, std::int64_t> numbers;
    for (const auto& [label, count] : counts) {
      if (const std::optional<double> number = parse_number<double>(label)) numbers[*number] = count;
    }
    if (numbers.size() == counts.size())
      check_not_quantities(job_, numbers,
                           fmt::format("{}: the column '{}'", cells.file.name, printable(targets_.front())));
    if (schema_.class_names.size() < 2)
      cells.fail(column, "has one value in every row\nname a data.target that varies");
  }

  // Refuses rows that are not samples, and drops those that have an ignored label or, if asked, a missing
  // value.
  void drop_rows(TableCells& cells) {
    if (schema_.rules != DataRules::original && table_.missing != "drop") check_no_units(cells);
    Ledger ledger(cells.file.name);
    const std::int64_t above = cells.file.samples_above_header;
    ledger.leave_out({"left out {count} above the header of {set}", "row", "move the header to the top"},
                     above, above);
    if (has_labels() && !targets_.empty()) drop_ignored_labels(cells, ledger);
    apply_missing_policy(cells, ledger);
    ledger.keep(std::ssize(cells.file.rows));
    ledger.settle(job_, result_.notes);
    if (targets_.empty() || has_masks_ || schema_.label_separator) return;
    // A total has no class, unless its title stands in that column.
    const std::size_t target = cells.file.index_of(targets_.front());
    if (!has_labels()) check_no_totals(cells, {target});
    if (has_labels() && schema_.rules != DataRules::original &&
        is_summary_title(cells.file.rows.back().cells[target]))
      check_no_totals(cells, {});
  }

  void drop_ignored_labels(TableCells& cells, Ledger& ledger) {
    const std::size_t column = cells.file.index_of(targets_.front());
    const std::optional<std::string>& stated = job_.data.ignore_label;
    const CategoryIndex ignored(stated ? std::vector{*stated} : std::vector<std::string>(),
                                DataRules::current);
    const auto dropped = static_cast<std::int64_t>(std::erase_if(cells.file.rows, [&](const Record& row) {
      return (stated && ignored.find(row.cells[column])) ||
             (schema_.rules != DataRules::original && cells.find_number(row, column) == -100);
    }));
    if (cells.file.rows.empty())
      cells.fail(column, "has an ignored label in every row\ncheck data.ignore_label");
    ledger.leave_out({"left out {count} of {set} with an ignored label", "row"}, dropped, 0);
    if (dropped > 0 || !stated || !job_.starts_a_run() || cells.file.name != table_.train) return;
    std::set<std::string> labels;
    for (const Record& row : cells.file.rows) labels.insert(row.cells[column]);
    result_.notes.push_back(
        note_on_absent_label(job_, {labels.begin(), labels.end()}, "no row of " + cells.file.name + " has"));
  }

  // An empty list of labels is no missing value.
  bool lists_missing_label(const TableCells& cells, const std::string& cell) const {
    const auto is_missing = [&](const std::string& label) { return cells.means_missing(label); };
    return schema_.rules >= DataRules::version_3 && !cell.empty() &&
           (is_missing(cell) ||
            std::ranges::any_of(labels_in(cell, *schema_.label_separator, schema_.rules), is_missing));
  }

  // Applies data.missing: drops or refuses the rows that lack a needed value. Any value that is still missing
  // afterwards is one to be filled in.
  void apply_missing_policy(TableCells& cells, Ledger& ledger) {
    std::vector<std::string> unfillable = targets_;
    if (table_.image_column) unfillable.push_back(*table_.image_column);
    std::vector<std::size_t> needed = indices_of(unfillable, cells);
    for (const Column& column : schema_.columns) {
      if (table_.missing != "fill") needed.push_back(cells.file.index_of(column.name));
    }
    std::set<std::string> markers;
    const Record* last_row = &cells.file.rows.back();
    const auto is_dropped = [&](const Record& row) {
      const auto missing = std::ranges::find_if(needed, [&](std::size_t column) {
        const bool holds_list = schema_.label_separator && !targets_.empty() && column == needed.front();
        return holds_list ? lists_missing_label(cells, row.cells[column]) : cells.is_missing(row, column);
      });
      if (missing == needed.end()) return false;
      const std::string& cell = row.cells[*missing];
      if (!cell.empty()) markers.insert("'" + cell + "'");
      if (table_.missing == "drop") return true;
      if (&row == last_row) check_no_totals(cells, needed);
      const bool is_target = missing - needed.begin() < std::ssize(unfillable);
      cells.fail(row, *missing,
                 fmt::format("a missing value\ncomplete it, or set data.missing to drop{}{}",
                             is_target ? "" : " or fill",
                             cell.empty() ? ""
                                          : "\nif it is a real value, list only the spellings that mean "
                                            "missing in data.missing_values, like ['']"));
    };
    const auto dropped = static_cast<std::int64_t>(std::erase_if(cells.file.rows, is_dropped));
    result_.lacks_rows |= dropped > 0;
    if (cells.file.rows.empty())
      throw InputError(cells.file.name +
                       " has a missing value in every row\nlist the emptiest columns in data.ignore");
    ledger.leave_out({"dropped {count} of {set} with missing values{example}", "row"}, dropped, 0,
                     markers.empty() ? ""
                                     : fmt::format("; data.missing_values counts {} as missing",
                                                   listed_briefly({markers.begin(), markers.end()})));
  }

  ArrayPair encode(const TableCells& cells) {
    ArrayPair pair{
        encode_inputs(cells, schema_, result_.notes),
        encode_targets(cells, schema_, has_masks_ ? std::vector<std::string>() : targets_, has_labels())};
    const std::optional<std::string>& id = schema_.id_column;
    const std::optional<std::size_t> id_index = id ? cells.file.find(*id) : std::nullopt;
    if (!id_index && job_.use == DataUse::predict) schema_.id_column.reset();
    for (const Record& row : cells.file.rows) {
      pair.names.push_back(id_index ? row.cells[*id_index] : std::to_string(row.number));
      if (has_masks_) pair.masks.push_back(row.cells[cells.file.index_of(targets_.front())]);
    }
    return pair;
  }

  const DataJob& job_;
  const TableOptions& table_;
  SourceArrays result_;
  TableSchema schema_;
  std::vector<std::string> targets_;  // Empty in a prediction.
  bool has_masks_ = false;
  std::set<std::size_t> declared_;          // The training table's columns that data.categorical lists.
  std::set<std::size_t> named_as_numbers_;  // Those that data.numeric or data.split_order names.
  // The quoted columns that each remark is about, so that a wide table does not get thousands of notes. In
  // its text, {} stands for them.
  std::map<std::string, std::vector<std::string>> remarks_;
};

}  // namespace

SourceArrays read_tables(const DataJob& job, const TableOptions& options) {
  return TableReader(job, options).read();
}

}  // namespace gputrain
