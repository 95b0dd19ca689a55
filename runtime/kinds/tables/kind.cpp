// The kind of data whose samples are the rows of CSV tables.
#include "runtime/kinds/arrays/array_dataset.hpp"
#include "runtime/kinds/tables/one_hot.hpp"
#include "runtime/kinds/tables/table.hpp"

namespace gputrain {
namespace {

void read_csv_keys(const Value& section, const std::optional<nn::TokenLimits>& /*model*/,
                   DataSettings& data) {
  const TableOptions table = read_table_options(section, data);
  data.options = std::pair(table, read_augmentation(section["augment"], data));
}

Dataset load_csv(const DataJob& job) {
  const auto& [options, pixel_augment] = job.options<std::pair<TableOptions, PixelAugmentation>>();
  Dataset dataset = load_arrays(job, read_tables(job, options));
  const TableSchema table = TableSchema::of(dataset.description.schema);
  expand_categories(table.columns, dataset);
  if (job.trains()) use_augmentation(job, pixel_augment, dataset.description);
  dataset.name_heading = table.id_column.value_or("row");
  dataset.caption_of = [prefix = table.id_column ? "" : "row "](const std::string& name) {
    return prefix + name;
  };
  return dataset;
}

// The new table has the stored columns, perhaps with further categories at their ends.
IndexMap match_columns(const DataSchema& stored_schema, const DataSchema& new_schema) {
  const std::vector<Column> stored = TableSchema::of(stored_schema).columns;
  const std::vector<Column> now = TableSchema::of(new_schema).columns;
  IndexMap map;
  for (std::size_t c = 0; c < stored.size() && c < now.size(); ++c) {
    for (int i = 0; i < now[c].width(); ++i)
      map.sources.push_back(i < stored[c].width() ? map.stored_count++ : IndexMap::absent);
  }
  return map;
}

void store_table(const DataDescription& data, TensorFileContents& /*file*/, Json& description) {
  description["data"].update(TableSchema::of(data.schema).packed().state);
}

void restore_table(const TensorFile& /*file*/, const Json& /*description*/, Preprocessing& model) {
  model.schema = TableSchema::of(model.schema).packed();
}

const nn::Registration tables_registration([] {
  FormatKeys keys{.fixed = table_keys(), .paths = {"train", "val"}};
  keys.fixed.insert(keys.fixed.end(), {"id", "ignore", "categorical", "numeric", "augment"});
  kind_table()["tables"] = {
      .formats = {{"csv", keys}},
      .read_keys = read_csv_keys,
      .load = load_csv,
      .open = [](const DataDescription& data,
                 const SharedMemory& memory) { return open_augmented(data, memory, open_table_rows); },
      .configure_inference = configure_table_inference,
      .store = store_table,
      .restore = restore_table,
      .match_inputs = match_columns};
});

}  // namespace

GPUTRAIN_JSON_FIELDS(DateRule, order, origin)
GPUTRAIN_JSON_FIELDS(Column, name, categories, fill, dates)
GPUTRAIN_JSON_FIELDS(TableSchema, columns, id_column, image_column, label_separator, encoding, missing,
                     missing_values, decimal_mark, delimiter, headerless_columns)

TableSchema TableSchema::of(const DataSchema& schema) {
  TableSchema table{schema};
  return schema.state.get_to(table);
}

DataSchema TableSchema::packed() const {
  DataSchema schema = *this;
  schema.state.update(*this);
  return schema;
}

TableOptions read_table_options(const Value& section, DataSettings& data) {
  TableOptions table{section["train"].path()};
  if (const Value val = section["val"]) table.val = val.path();
  table.targets = section["target"].texts();
  if (table.targets.empty()) section["target"].fail("is missing\nname the column to learn");
  if (section.has("image_column")) {
    table.id = table.image_column = section["image_column"].text();
  } else {
    if (const Value id = section["id"]) table.id = id.text();
    table.ignore = section["ignore"].texts();
    table.categorical = section["categorical"].texts();
    if (section.has("numeric")) table.numeric = section["numeric"].texts();
  }
  if (section.has("label_separator")) table.label_separator = section["label_separator"].text();
  if (table.label_separator && (table.label_separator->empty() || table.targets.size() > 1))
    section["label_separator"].fail(
        "must be the text between the labels of one data.target column, like ';' or ' '");
  if (section.has("date_order"))
    table.date_order = section["date_order"].choice<std::optional<DateOrder>>(
        {{"auto", std::nullopt}, {"dmy", DateOrder::dmy}, {"mdy", DateOrder::mdy}, {"ymd", DateOrder::ymd}});
  table.missing = section["missing"].word({"error", "drop", "fill"}, "error");
  table.decimal_mark = section["decimal"].choice<std::optional<char>>(
      {{"auto", std::nullopt}, {"point", '.'}, {"comma", ','}});
  table.encoding = read_encoding(section["encoding"]);
  if (section.has("header")) table.has_header = section["header"].flag(true);
  if (section.has("missing_values")) table.missing_values = section["missing_values"].texts();
  if (table.val) forbid_keys(section, {"split_by", "split_order"}, "data.val gives the validation set");
  if (section.has("split_by")) table.split_by = section["split_by"].text();
  if (section.has("split_order")) table.split_order = section["split_order"].text();
  data.is_multi_label = table.label_separator.has_value();
  return table;
}

// The stored values become keys, so that --set can change them.
void configure_table_inference(const Preprocessing& model, const InferenceFiles& files, Config& config) {
  if (files.are_for_prediction && (files.inputs.size() > 1 || is_array_file(files.inputs.front())))
    throw InputError("this model takes one CSV file\ngive it one with the columns that it was trained on");
  const DataSchema& schema = model.schema;
  Json section = pick(schema.state, {"missing", "missing_values", "image_column", "label_separator"});
  section.update({{"format", schema.format}, {"target", schema.target_columns}});
  if (!schema.state.at("headerless_columns").is_null()) section["header"] = false;
  config.set("data", json_text(section)).set_text("data.train", files.inputs.front());
}

}  // namespace gputrain
