// Expands the categories of a table to one-hot inputs.
#include <cmath>

#include "runtime/base/hash.hpp"
#include "runtime/base/memory.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/kinds/tables/table.hpp"

namespace gputrain {
namespace {

class TableSource : public SampleSource {
 public:
  TableSource(const DataDescription& data, const std::vector<Column>& columns, const SharedMemory& memory)
      : rows_{data.layout}, stored_(rows_, memory) {
    rows_.layout.input = nn::vector_shape(static_cast<int>(columns.size()));
    for (const Column& column : columns) category_counts_.push_back(std::ssize(column.categories));
  }

  void load_input(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    std::vector<float> row(category_counts_.size());
    stored_.load_input(sample, {}, reinterpret_cast<std::byte*>(row.data()));
    auto* inputs = reinterpret_cast<float*>(to);
    for (std::size_t column = 0; column < row.size(); ++column) {
      if (category_counts_[column] == 0) {
        *inputs++ = row[column];
        continue;
      }
      std::fill_n(inputs, category_counts_[column], 0);
      if (row[column] != no_category) inputs[static_cast<int>(row[column])] = 1;
      inputs += category_counts_[column];
    }
  }
  void load_target(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const override {
    stored_.load_target(sample, key, to);
  }

 private:
  DataDescription rows_;  // The rows before their expansion.
  StoredSource stored_;
  std::vector<std::int64_t> category_counts_;  // 0 for a column of numbers.
};

// A one-hot input's mean and deviation follow from how often its category occurs.
Normalization expand_normalization(const std::vector<Column>& columns, const Dataset& dataset) {
  const DataDescription& data = dataset.description;
  const auto* rows = reinterpret_cast<const float*>(dataset.samples.data());
  Normalization normalization;
  for (std::size_t c = 0; c < data.input_normalization.mean.size(); ++c) {
    if (columns[c].categories.empty()) {
      normalization.mean.push_back(data.input_normalization.mean[c]);
      normalization.std.push_back(data.input_normalization.std[c]);
      continue;
    }
    std::vector<double> counts(columns[c].width());
    for (std::int64_t row = 0; row < data.layout.train_samples; ++row) {
      if (const float category = rows[row * columns.size() + c]; category != no_category)
        ++counts[static_cast<int>(category)];
    }
    for (const double count : counts) {
      const double share = count / data.layout.train_samples;
      normalization.mean.push_back(share);
      normalization.std.push_back(share > 0 && share < 1 ? std::sqrt(share * (1 - share)) : 1);
    }
  }
  return normalization;
}

// Checkpoints that follow the original rules hold checksums of the expanded inputs.
std::string checksum_of_inputs(const SampleSource& source, const DataDescription& data, std::size_t first,
                               std::size_t count) {
  Checksum checksum;
  std::vector<std::byte> inputs(data.input_bytes());
  for (std::size_t sample = first; sample < first + count; ++sample) {
    source.load_input(sample, {}, inputs.data());
    checksum.add(inputs);
  }
  return checksum.text();
}

}  // namespace

std::unique_ptr<SampleSource> open_table_rows(const DataDescription& data, const SharedMemory& memory) {
  return std::make_unique<TableSource>(data, TableSchema::of(data.schema).columns, memory);
}

void expand_categories(const std::vector<Column>& columns, Dataset& dataset) {
  DataDescription& data = dataset.description;
  if (std::ranges::all_of(columns, [](const Column& column) { return column.categories.empty(); })) return;
  const std::size_t row_bytes = data.offsets().back();
  data.input_normalization = expand_normalization(columns, dataset);
  data.layout.input.c = 0;
  for (const Column& column : columns) data.layout.input.c += column.width();
  data.storage = DataDescription::packed;

  const TableSource source(data, columns, dataset.samples);
  const std::size_t train_samples = data.layout.train_samples;
  if (data.schema.rules == DataRules::original) {
    dataset.properties[data_key::train_inputs_checksum] = checksum_of_inputs(source, data, 0, train_samples);
    dataset.properties[data_key::val_inputs_checksum] =
        checksum_of_inputs(source, data, train_samples, data.layout.val_samples);
  }
  // Expanded rows can stay on the GPU, which is faster. That is worth a moderate amount of memory.
  const std::size_t affordable = std::max<std::size_t>(16 * row_bytes, 64 << 20);
  if (data.offsets().back() > std::min(affordable, available_memory() / 2)) return;
  SharedMemory expanded = data.make_storage();
  for (std::size_t sample = 0; sample < train_samples + data.layout.val_samples; ++sample) {
    source.load_input(sample, {}, expanded.data() + data.input_offset(sample));
    source.load_target(sample, {}, expanded.data() + data.target_offset(sample));
  }
  dataset.samples = std::move(expanded);
  data.storage = DataDescription::samples;
}

}  // namespace gputrain
