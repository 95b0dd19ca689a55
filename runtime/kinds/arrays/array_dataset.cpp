#include "runtime/kinds/arrays/array_dataset.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "nn/core/pipeline.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/memory.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/catalog.hpp"
#include "runtime/data/channel_sums.hpp"
#include "runtime/data/class_weights.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/kinds/arrays/targets.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

struct ViewPair {
  ViewPair(const ArrayPair& pair, const DataDescription& data)
      : inputs(pair.inputs, has_channels_last(data.schema)),
        targets(pair.targets, has_channels_last(data.schema), data.ignored) {}

  SampleView inputs, targets;
};

// Rows must repeat if every column has few values, or if there are several times as many rows as combinations
// of values.
template <class T>
bool repeats_by_nature(const SampleView& inputs, nn::DType type) {
  constexpr std::size_t few = 20;
  if (inputs.shape().is_spatial()) return false;
  const std::int64_t rows = inputs.array().samples();
  std::vector<std::unordered_set<T>> values(inputs.shape().size());
  std::vector<T> row(values.size());
  std::vector<T> previous(values.size());
  double combinations = 1;
  bool all_have_few = true;
  // The rows are copied one by one, since reading a column would bring a whole streamed file into memory.
  for (int index = 0; index < rows; ++index, row.swap(previous)) {
    inputs.copy(std::array{index}, type, reinterpret_cast<std::byte*>(row.data()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      if ((index > 0 && row[column] == previous[column]) || !values[column].insert(row[column]).second)
        continue;
      const auto count = static_cast<double>(values[column].size());
      combinations *= count / std::max(count - 1, 1.0);
      all_have_few &= values[column].size() <= few;
      if (!all_have_few && 4 * std::round(combinations) > static_cast<double>(rows)) return false;
    }
  }
  return true;
}

// Mixes each sample of the view, converted to `type`, into its hash.
void add_hashes(const SampleView& view, nn::DType type, std::vector<std::uint64_t>& hashes) {
  const std::vector<int> rows = all_rows(std::ssize(hashes));
  const std::size_t sample_bytes = view.shape().size() * size_of(type);
  const std::size_t chunk_rows = (256 << 10) / sample_bytes + 1;
  const auto hash_chunk = [&](std::size_t index) {
    const std::size_t first = index * chunk_rows;
    const auto chunk = std::span(rows).subspan(first, std::min(chunk_rows, rows.size() - first));
    std::vector<std::byte> bytes(chunk.size() * sample_bytes);
    view.copy(chunk, type, bytes.data());
    for (std::size_t i = 0; i < chunk.size(); ++i)
      hashes[first + i] =
          3 * hashes[first + i] + hash_of(std::span(bytes).subspan(i * sample_bytes, sample_bytes));
  };
  nn::ThreadPool(usable_cpu_count()).for_each(nn::ceil_div(rows.size(), chunk_rows), hash_chunk).get();
}

// Samples are copies if the model would get the same input for them. `val` is null unless the data has a
// validation set of its own.
RowHashes hash_samples(const ViewPair& train, const ViewPair* val, const nn::DataLayout& layout) {
  const nn::DType type = layout.input_type;
  const auto repeats = type == nn::DType::u8 ? repeats_by_nature<std::uint8_t> : repeats_by_nature<float>;
  if (repeats(train.inputs, type)) return {};
  const bool is_narrow = !layout.input.is_spatial() && layout.input.c < 5;
  const auto hash = [&](const ViewPair& pair) {
    std::vector<std::uint64_t> hashes(pair.inputs.array().samples());
    add_hashes(pair.inputs, layout.input_type, hashes);
    if (val != nullptr && is_narrow) add_hashes(pair.targets, layout.target_type, hashes);
    return hashes;
  };
  return {hash(train), val != nullptr ? hash(*val) : std::vector<std::uint64_t>(), is_narrow};
}

void check_val_matches_train(const SampleView& train, const SampleView& val, bool needs_same_scale) {
  const Array& a = train.array();
  const Array& b = val.array();
  if (train.shape() != val.shape()) {
    throw InputError(fmt::format(
        "{} has the shape {}, but {} has {}\nvalidation samples must be shaped like training samples", b.name,
        nn::format_dims(b.dimensions), a.name, nn::format_dims(a.dimensions)));
  }
  if (needs_same_scale && a.type.is_byte() != b.type.is_byte()) {
    throw InputError(
        fmt::format("only one of {} and {} holds bytes, which are scaled to 0..1\nsave both with one type",
                    a.name, b.name));
  }
}

// Refuses a feature that varies too little for float32's 24 bits to tell its values apart, as timestamps may.
// `columns` names the features of a table, and `noun` those of an array.
void check_resolution(const SampleView& view, const Normalization& measured,
                      const std::vector<std::string>& columns, const char* noun) {
  const Array& array = view.array();
  const auto is_constant = [&](std::int64_t c) {
    for (std::int64_t sample = 1; sample < array.samples(); ++sample) {
      if (view.at(sample, c) != view.at(0, c)) return false;
    }
    return true;
  };
  if (array.type.bytes < 4 || (array.type.kind == ElementType::floating && array.type.bytes == 4)) return;
  for (std::size_t c = 0; c < measured.mean.size(); ++c) {
    if (c < columns.size() && columns[c].empty()) continue;
    // ChannelSums reports a deviation of 1 for a channel that does not vary, and such a channel is accepted.
    const bool may_be_constant = measured.std[c] == 1 && (std::abs(measured.mean[c]) < 0x1p24 ||
                                                          is_constant(static_cast<std::int64_t>(c)));
    if (may_be_constant || measured.std[c] > 0x1p-20 * std::abs(measured.mean[c])) continue;
    throw InputError(
        fmt::format("{}: {} lies near {:g} and varies too little for 32-bit numbers to tell\nsubtract its "
                    "mean before saving it",
                    array.name,
                    c < columns.size() ? fmt::format("the column '{}'", printable(columns[c]))
                                       : fmt::format("{} {}", noun, c),
                    measured.mean[c]));
  }
}

using OnChunk = std::function<void(const std::byte* samples, std::int64_t count)>;

// Converts the given rows to `type`, a few megabytes at a time, and passes each chunk to `on_chunk`. The
// result is kept in `stored` unless that is null. Returns the checksum of the converted bytes.
std::string convert_rows(const SampleView& view, std::span<const int> rows, nn::DType type, std::byte* stored,
                         const OnChunk& on_chunk) {
  const std::size_t sample_bytes = view.shape().size() * size_of(type);
  const std::size_t chunk_rows = (4 << 20) / sample_bytes + 1;
  struct Chunk {
    std::vector<std::byte> scratch;
    std::span<std::byte> bytes;
    Checksum checksum;
  };
  Checksum checksum;
  nn::Pipeline<Chunk> pipeline(rows.size() > chunk_rows ? usable_cpu_count() : 0, [&](const Chunk& chunk) {
    checksum.append(chunk.checksum, chunk.bytes.size());
    if (on_chunk) on_chunk(chunk.bytes.data(), static_cast<std::int64_t>(chunk.bytes.size() / sample_bytes));
  });
  for (std::size_t first = 0; first < rows.size(); first += chunk_rows) {
    pipeline.add([&, first](Chunk& chunk) {
      const std::span<const int> own = rows.subspan(first, std::min(chunk_rows, rows.size() - first));
      if (stored == nullptr) chunk.scratch.resize(own.size() * sample_bytes);
      chunk.bytes = {stored != nullptr ? stored + first * sample_bytes : chunk.scratch.data(),
                     own.size() * sample_bytes};
      view.copy(own, type, chunk.bytes.data());
      chunk.checksum = {};
      chunk.checksum.add(chunk.bytes);
    });
  }
  pipeline.finish();
  return checksum.text();
}

// Makes one pass over all samples, which validates them, computes their checksums, normalisation and class
// totals, and stores them unless they are to be streamed.
void scan_samples(const DataJob& job, const ViewPair& train, const ViewPair& val, const Split& split,
                  const std::vector<std::string>& input_names, Dataset& dataset) {
  DataDescription& description = dataset.description;
  const nn::DataLayout& layout = description.layout;
  // `part` is an index into DataDescription::offsets().
  const auto stored = [&](std::size_t part) {
    return description.storage == DataDescription::samples
               ? dataset.samples.data() + description.offsets()[part]
               : nullptr;
  };
  ChannelSums inputs(layout.input.c, layout.input_type);
  ChannelSums targets(layout.target.c, layout.target_type);

  const OnChunk measure_inputs = [&](const std::byte* samples, std::int64_t count) {
    if (!job.data.normalize) inputs.add(samples, count * layout.input.pixels());
  };
  const OnChunk measure_targets = [&](const std::byte* samples, std::int64_t count) {
    targets.add(samples, count * layout.target.pixels());
    add_class_totals(job, samples, count, dataset);
  };
  dataset.properties.insert(
      {{data_key::train_inputs_checksum,
        convert_rows(train.inputs, split.train, layout.input_type, stored(0), measure_inputs)},
       {data_key::train_targets_checksum,
        convert_rows(train.targets, split.train, layout.target_type, stored(1), measure_targets)},
       {data_key::val_inputs_checksum, convert_rows(val.inputs, split.val, layout.input_type, stored(2), {})},
       {data_key::val_targets_checksum,
        convert_rows(val.targets, split.val, layout.target_type, stored(3), {})}});
  description.input_normalization = inputs.normalization();
  description.target_normalization = targets.normalization();
  check_resolution(train.inputs, description.input_normalization, input_names,
                   layout.input.is_spatial() ? "channel" : "feature");
  if (job.is_regression() && job.data.normalize_targets)
    check_resolution(train.targets, description.target_normalization, description.schema.target_columns,
                     "target");
}

// Streams samples from IDX or .npy files. The catalog's four texts are the paths of the training inputs,
// training targets, validation inputs and validation targets. Its numbers are those files' stamps, then each
// sample's row.
class ArrayFileSource : public SampleSource {
 public:
  ArrayFileSource(const DataDescription& data, const SharedMemory& memory)
      : layout_(data.layout),
        catalog_(memory),
        arrays_{reopen(data, 0), reopen(data, 2)},
        views_{ViewPair(arrays_[0], data), ViewPair(arrays_[1], data)} {}

  void load_input(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    load(views_for(sample).inputs, sample, layout_.input_type, to);
  }
  void load_target(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    load(views_for(sample).targets, sample, layout_.target_type, to);
  }

  static SharedMemory make_catalog(const std::array<const Array*, 4>& files, const Split& split) {
    std::vector<std::int64_t> numbers;
    std::vector<std::string> paths;
    for (const Array* file : files) {
      paths.push_back(file->name);
      numbers.push_back((file->mapped ? file->mapped->stamp : FileStamp::of(file->name)).digest());
    }
    numbers.insert(numbers.end(), split.train.begin(), split.train.end());
    numbers.insert(numbers.end(), split.val.begin(), split.val.end());
    return Catalog::pack(numbers, paths);
  }

 private:
  static constexpr std::size_t file_count = 4;

  void load(const SampleView& view, std::size_t sample, nn::DType type, std::byte* to) const {
    // A file in Fortran order is read through its mapping, where a truncation would be a crash.
    if (view.array().fortran_order) view.array().check_unchanged();
    view.copy(std::array{static_cast<int>(catalog_.number(file_count + sample))}, type, to);
    view.array().check_unchanged();
  }

  ArrayPair reopen(const DataDescription& data, std::size_t first) const {
    const auto open = [&](std::size_t index) {
      const fs::path file = catalog_.text(index);
      Array array = (data.schema.format == "idx" ? read_idx : read_npy)(file, 0);
      if (FileStamp::of(file).digest() != catalog_.number(index)) fail_as_changed(file);
      return array;
    };
    Array inputs = open(first);
    Array targets = catalog_.text(first + 1).empty() ? make_zero_targets(inputs) : open(first + 1);
    ArrayPair pair{std::move(inputs), std::move(targets)};
    if (data.layout.is_signal)
      add_height_axis(pair, has_channels_last(data.schema), data.layout.target.is_spatial());
    return pair;
  }

  const ViewPair& views_for(std::size_t sample) const {
    return views_[sample < static_cast<std::size_t>(layout_.train_samples) ? 0 : 1];
  }

  nn::DataLayout layout_;
  Catalog catalog_;
  std::array<ArrayPair, 2> arrays_;  // The training arrays, then the validation arrays.
  std::array<ViewPair, 2> views_;
};

}  // namespace

std::unique_ptr<SampleSource> open_array_files(const DataDescription& data, const SharedMemory& memory) {
  return std::make_unique<ArrayFileSource>(data, memory);
}

Dataset load_arrays(const DataJob& job, SourceArrays sources) {
  const ArrayPair& val_pair = sources.val ? *sources.val : sources.train;
  Dataset dataset{.description = {.schema = std::move(sources.schema)},
                  .notes = sources.notes,
                  .has_random_targets = sources.is_made_up};
  DataDescription& description = dataset.description;
  description.schema.rules = job.rules();
  if (job.use != DataUse::predict)
    description.ignored =
        ignored_targets(job, description.schema,
                        SampleView(sources.train.targets, has_channels_last(description.schema)).shape());
  const ViewPair train(sources.train, description);
  const ViewPair val(val_pair, description);
  check_val_matches_train(train.inputs, val.inputs, true);
  check_val_matches_train(train.targets, val.targets, false);

  nn::DataLayout& layout = description.layout;
  layout = {.input = train.inputs.shape(),
            .input_type = sources.train.inputs.type.is_byte() ? nn::DType::u8 : nn::DType::f32,
            .is_signal = sources.is_signal};
  if (job.use != DataUse::predict)
    describe_targets(job, description.schema, train.targets, sources.val ? &val.targets : nullptr, layout);
  const bool has_one_label = layout.target.size() == 1 && !job.is_regression();

  const auto hash = [&] {
    if (sources.is_made_up) return RowHashes{};
    RowHashes hashes = hash_samples(train, sources.val ? &val : nullptr, layout);
    if (!sources.val && !hashes.train.empty() && !job.data.comes_from_host())
      dataset.properties[data_key::split_rows_checksum] =
          fmt::format("{:016x}", std::accumulate(hashes.train.begin(), hashes.train.end(), std::uint64_t{0}));
    return hashes;
  };
  Split split =
      split_rows(job,
                 {.count = sources.train.inputs.samples(),
                  .val_count = sources.val ? std::optional(sources.val->inputs.samples()) : std::nullopt,
                  .hash = hash,
                  .class_of = [&](int row) { return has_one_label ? train.targets.at(row, 0) : 0; },
                  .keys = std::move(sources.split_keys),
                  .is_val_the_training_set = sources.is_val_the_training_set()},
                 dataset);
  if (job.use == DataUse::train) check_enough_to_train(job, std::ssize(split.train));
  layout.train_samples = static_cast<int>(split.train.size());
  layout.val_samples = static_cast<int>(split.val.size());

  const std::array<const Array*, 4> files{&sources.train.inputs, &sources.train.targets, &val_pair.inputs,
                                          &val_pair.targets};
  // Workers stream by opening the files again, which a pipe does not allow.
  const bool can_stream = sources.train.inputs.mapped && std::ranges::all_of(files, [](const Array* file) {
                            return file->name.empty() || fs::is_regular_file(file->name);
                          });
  const std::size_t most_stored = job.reads_samples_once() ? 64 << 20 : available_memory() / 2;
  const bool streams = can_stream && (job.data.stream || description.offsets().back() > most_stored);
  if (streams) description.storage = DataDescription::files;

  dataset.samples = streams ? ArrayFileSource::make_catalog(files, split) : description.make_storage();
  // Where nothing needs the checksums, the workers find a bad value as they read it.
  if (!streams || !job.reads_samples_once())
    scan_samples(job, train, val, split, sources.input_names, dataset);
  for (const Array* file : files) file->check_unchanged();

  dataset.name_of = [rows = std::move(split.val), names = val_pair.names](int sample) {
    return names.empty() ? std::to_string(rows[sample]) : names[rows[sample]];
  };
  return dataset;
}

}  // namespace gputrain
