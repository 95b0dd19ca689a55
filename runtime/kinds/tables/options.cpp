#include "runtime/kinds/tables/options.hpp"

namespace gputrain {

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
  schema.state.update(Json(*this));
  // In a stored file, only a column of dates has that key.
  for (Json& column : schema.state["columns"]) {
    if (column["dates"].is_null()) column.erase("dates");
  }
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

// Copies the stored options into the config's `data` section, so that --set can override them.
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
