// The kind of data whose samples are the rows of CSV tables.
#include "runtime/kinds/tables/table.hpp"

namespace gputrain {
namespace {

struct CsvOptions {
  TableOptions table;
  PixelAugmentation pixel_augment;  // It is read only to be refused, since a row is no picture.
};

void read_csv_keys(const Value& section, const std::optional<nn::TokenLimits>& /*model*/,
                   DataSettings& data) {
  data.options = CsvOptions{read_table_options(section, data), read_augmentation(section["augment"], data)};
}

Dataset load_csv(const DataJob& job) {
  const auto& [options, pixel_augment] = job.options<CsvOptions>();
  SourceArrays tables = read_tables(job, options);
  const bool lacks_rows = tables.lacks_rows;
  Dataset dataset = load_arrays(job, std::move(tables));
  dataset.lacks_rows = lacks_rows;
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

// The round trip through TableSchema checks the table's fields, and gives absent ones their defaults.
void store_table(const DataDescription& data, TensorFileContents& /*file*/, Json& description) {
  description["data"].update(TableSchema::of(data.schema).packed().state);
}

void restore_table(const TensorFile& /*file*/, const Json& /*description*/, Preprocessing& model) {
  if (model.schema.format == "csv") require_keys(model.schema.state, {"columns"});
  for (const Json& column : model.schema.state.value("columns", Json())) {
    require_keys(column, {"name", "categories"});
    if (column.contains("dates")) require_keys(column["dates"], {"order", "origin"});
  }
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
}  // namespace gputrain
