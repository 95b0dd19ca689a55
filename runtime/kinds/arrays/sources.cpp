// Finds and reads the arrays of each format.
#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>

#include "nn/core/random.hpp"
#include "runtime/base/memory.hpp"
#include "runtime/base/text.hpp"
#include "runtime/kinds/arrays/array_dataset.hpp"
#include "runtime/kinds/arrays/host_data.hpp"

namespace gputrain {
namespace {

ArrayPair read_batches(const std::vector<fs::path>& files, std::size_t label_bytes) {
  ArrayPair pair{{files.front(), {0, 3, 32, 32}}, {files.front(), {0}}};
  for (const fs::path& file : files)
    append_cifar_records(file, read_file(file, "the CIFAR file", 1 << 30), label_bytes, pair);
  return pair;
}

std::vector<std::string> read_class_names(const fs::path& file) {
  std::vector<std::string> names;
  if (!fs::exists(file)) return names;
  for (const std::string& line : split(read_file(file, "the class names", 1 << 20), '\n')) {
    if (!trimmed(line).empty()) names.emplace_back(trimmed(line));
  }
  return names;
}

// Reads the binary version of CIFAR-10 or CIFAR-100 in `root`, or in the folder that its archive unpacks to.
SourceArrays read_cifar(const ConfigKeys& config, const fs::path& root) {
  for (const fs::path& folder : {root, root / "cifar-10-batches-bin", root / "cifar-100-binary"}) {
    const bool is_cifar100 = fs::exists(folder / "train.bin");
    if (!is_cifar100 && !fs::exists(folder / "data_batch_1.bin")) continue;
    std::vector<fs::path> batches;
    for (int batch = 1; batch <= (is_cifar100 ? 1 : 5); ++batch)
      batches.push_back(folder / (is_cifar100 ? "train.bin" : fmt::format("data_batch_{}.bin", batch)));
    SourceArrays sources{read_batches(batches, is_cifar100 ? 2 : 1)};
    if (const fs::path test = folder / (is_cifar100 ? "test.bin" : "test_batch.bin"); fs::exists(test))
      sources.val = read_batches({test}, is_cifar100 ? 2 : 1);
    sources.schema.class_names =
        read_class_names(folder / (is_cifar100 ? "fine_label_names.txt" : "batches.meta.txt"));
    return sources;
  }
  config.refuse("data.path",
                fmt::format("is {}, which has neither data_batch_1.bin nor train.bin\nget CIFAR's \"binary "
                            "version\"; torchvision downloads the pickled one for Python",
                            root.string()));
}

// Finds the IDX file in data.path whose name contains one of `stems`. It accepts the names of MNIST and its
// relatives, such as "train-images-idx3-ubyte.gz", "t10k-labels.idx1-ubyte" and
// "emnist-digits-test-images-idx3-ubyte".
std::optional<fs::path> find_idx(const ConfigKeys& config, const fs::path& folder,
                                 const std::vector<std::string>& stems) {
  std::map<std::string, fs::path> by_name;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    std::string name = lowercase(entry.path().filename().string());
    if (name.ends_with(".gz")) name.resize(name.size() - 3);
    const bool matches = std::ranges::any_of(stems, [&](const std::string& stem) {
      return name.find(stem + "-idx") != std::string::npos || name.find(stem + ".idx") != std::string::npos;
    });
    if (!matches || name.starts_with('.') || !name.ends_with("byte") || entry.is_directory()) continue;
    std::ranges::replace(name, '.', '-');
    // torchvision leaves both the .gz and the unpacked file; the unpacked one is preferred.
    fs::path& kept = by_name[name];
    if (kept.empty() || entry.path() < kept) kept = entry.path();
  }
  if (by_name.size() > 1) {
    config.refuse("data.path",
                  fmt::format("holds both {} and {}\nkeep one data set in a folder",
                              by_name.begin()->second.string(), by_name.rbegin()->second.string()));
  }
  return by_name.empty() ? std::nullopt : std::optional(by_name.begin()->second);
}

// Reads the training files and the validation files in parallel. `read` is read_idx or read_npy.
SourceArrays read_train_and_val(const DataJob& job, const ArrayFiles& train,
                                const std::optional<ArrayFiles>& val, decltype(read_npy)* read) {
  const std::size_t min_mapped_bytes = job.data.stream            ? 0
                                       : job.reads_samples_once() ? 48 << 20
                                                                  : available_memory() / 16;
  const auto read_pair = [&](const ArrayFiles& files) {
    ArrayPair pair{read(files.inputs, min_mapped_bytes)};
    pair.targets =
        files.targets.empty() ? make_zero_targets(pair.inputs) : read(files.targets, min_mapped_bytes);
    return check_sample_counts(std::move(pair));
  };
  auto validation = std::async([&] { return val ? std::optional(read_pair(*val)) : std::nullopt; });
  ArrayPair training = read_pair(train);
  return {std::move(training), validation.get()};
}

std::vector<double> read_split_key(const std::optional<fs::path>& file, const Array& inputs) {
  if (!file) return {};
  const Array array = read_npy(*file, std::numeric_limits<std::size_t>::max());
  if (array.size() != inputs.samples() || array.samples() != inputs.samples())
    throw InputError(fmt::format(
        "{} has the shape {}, and {} has {}\nto split by it, give it one number for each sample", array.name,
        nn::format_dims(array.dimensions), inputs.name, counted(inputs.samples(), "sample")));
  std::vector<double> values(array.size());
  for (std::int64_t i = 0; i < array.size(); ++i) {
    if (std::isnan(values[i] = array.at(i)))
      throw InputError(fmt::format("{}: sample {} holds NaN\ngive it a group or a time", array.name, i));
  }
  return values;
}

SourceArrays read_idx_folder(const DataJob& job, const std::string& folder) {
  std::error_code error;
  const fs::directory_iterator listing(folder, error);
  if (error)
    job.refuse("data.path", fmt::format("is {}, which cannot be listed: {}\nname the folder that holds the "
                                        "IDX files; in a config file it is relative to that file",
                                        folder, error.message()));
  const auto require = [&](const std::optional<fs::path>& file, const char* usual_name) {
    if (!file)
      job.refuse("data.path",
                 fmt::format("is {}, which has no {}, gzipped or not\nput it there, or name another folder",
                             folder, usual_name));
    return *file;
  };
  const ArrayFiles train{require(find_idx(job, folder, {"train-images"}), "train-images-idx3-ubyte"),
                         require(find_idx(job, folder, {"train-labels"}), "train-labels-idx1-ubyte")};
  const auto images = find_idx(job, folder, {"t10k-images", "test-images"});
  const auto labels = find_idx(job, folder, {"t10k-labels", "test-labels"});
  std::optional<ArrayFiles> val;
  if (images || labels)
    val = ArrayFiles{require(images, "t10k-images-idx3-ubyte"), require(labels, "t10k-labels-idx1-ubyte")};
  return read_train_and_val(job, train, val, read_idx);
}

// Generates random bytes with random labels, which serve only for timing: they hold nothing to learn.
SourceArrays make_synthetic(const DataSettings& data, const Shape& shape) {
  const nn::RandomKey key = nn::random_key(data.split_seed, nn::RandomUse::synthetic_data);
  Array inputs{.name = "the synthetic data", .dimensions = shape};
  // The data is generated as NHWC.
  if (shape.size() == 3) inputs.dimensions = {shape[1], shape[2], shape[0]};
  inputs.dimensions.insert(inputs.dimensions.begin(), data.samples);
  inputs.bytes.resize(checked_byte_count(inputs));
  const nn::RandomKey pixels = key.at(0);
  for (std::size_t at = 0; at < inputs.bytes.size(); at += sizeof(std::uint64_t)) {
    const std::uint64_t bits = pixels.at(at).bits;
    std::memcpy(&inputs.bytes[at], &bits, std::min(sizeof bits, inputs.bytes.size() - at));
  }
  Array labels{
      .name = inputs.name, .dimensions = {data.samples}, .type = {ElementType::signed_integer, sizeof(int)}};
  labels.bytes.resize(checked_byte_count(labels));
  for (int sample = 0; sample < data.samples; ++sample) {
    const int label = key.at(1).at(sample).below(*data.classes);
    std::memcpy(&labels.bytes[sample * sizeof label], &label, sizeof label);
  }
  return {.train = {std::move(inputs), std::move(labels)}, .is_made_up = true};
}

void read_as_signals(const DataJob& job, bool channels_last, SourceArrays& sources) {
  const nn::Dims inputs = sources.train.inputs.dimensions;
  if (inputs.size() != 2 && inputs.size() != 3)
    job.refuse(
        "data.layout",
        fmt::format(
            "is for signals, and {} has the shape {}\ngive them three axes: samples, channels and length",
            sources.train.inputs.name, nn::format_dims(inputs)));
  const Array& targets = sources.train.targets;
  const bool has_label_maps = job.targets == nn::TargetKind::classes &&
                              targets.type.kind != ElementType::floating &&
                              targets.dimensions.back() == (channels_last ? inputs[1] : inputs.back());
  add_height_axis(sources.train, channels_last, has_label_maps);
  if (sources.val) add_height_axis(*sources.val, channels_last, has_label_maps);
}

// Decides whether the inputs are NHWC rather than NCHW. Throws if data.layout is needed to decide.
bool find_channels_last(const DataJob& job, const ArrayOptions& options, const Array& inputs) {
  if (job.data.format == "synthetic") return true;
  if (job.data.comes_from_host() || options.is_signal()) return options.layout == "nlc";
  const auto& sides = inputs.dimensions;
  if (sides.size() > 4)
    throw InputError(fmt::format(
        "{} has the shape {}\ninputs may have up to four axes: samples, channels, height and width",
        inputs.name, nn::format_dims(inputs.dimensions)));
  const bool looks_channels_last = sides.size() == 4 && sides[3] <= 4 && sides[1] > 4;
  if (job.data.format == "idx") return looks_channels_last;
  // An array of many channels has them last if its two middle axes look more like a picture's sides than its
  // last two do.
  const bool may_be_channels_last = job.rules() != DataRules::original && sides.size() == 4 && sides[1] > 4 &&
                                    sides[2] != sides[3] &&
                                    (sides[1] == sides[2] || 2 * sides[3] <= std::min(sides[1], sides[2]));
  if ((looks_channels_last || may_be_channels_last) && options.layout.empty()) {
    job.refuse("data.layout", fmt::format("is needed: {} has the shape {}, which looks as if channels came "
                                          "last\nset it to nhwc if they do, or to nchw",
                                          inputs.name, nn::format_dims(inputs.dimensions)));
  }
  return options.layout == "nhwc";
}

SourceArrays read_format(const DataJob& job, const ArrayOptions& options) {
  if (job.data.format == "cifar") return read_cifar(job, options.path);
  if (job.data.format == "host") return read_host_arrays(job, options);
  if (job.data.format == "synthetic") return make_synthetic(job.data, options.shape);
  if (job.data.format == "idx") return read_idx_folder(job, options.path);
  const ArrayFiles train{options.train.inputs, job.use == DataUse::predict ? "" : options.train.targets};
  SourceArrays arrays = read_train_and_val(job, train, options.val, read_npy);
  arrays.split_keys = {read_split_key(options.split_by, arrays.train.inputs),
                       read_split_key(options.split_order, arrays.train.inputs)};
  return arrays;
}

}  // namespace

SourceArrays read_sources(const DataJob& job, const ArrayOptions& options) {
  SourceArrays sources = read_format(job, options);
  const bool channels_last = find_channels_last(job, options, sources.train.inputs);
  sources.schema.state["channels_last"] = channels_last;
  sources.is_signal = options.is_signal();
  if (sources.is_signal) read_as_signals(job, channels_last, sources);
  return sources;
}

void append_cifar_records(const std::string& name, std::string_view bytes, std::size_t label_bytes,
                          ArrayPair& pair) {
  const std::size_t record = label_bytes + std::size_t{3} * 32 * 32;
  if (bytes.empty() || bytes.size() % record != 0)
    throw InputError(
        fmt::format("{} is truncated, or not made of CIFAR's records of {} bytes\ncopy or download it again",
                    name, record));
  for (; !bytes.empty(); bytes.remove_prefix(record)) {
    pair.targets.bytes.push_back(bytes[label_bytes - 1]);  // CIFAR-100's fine label follows its coarse one.
    pair.inputs.bytes.insert(pair.inputs.bytes.end(), bytes.begin() + label_bytes, bytes.begin() + record);
  }
  pair.inputs.dimensions.front() = pair.targets.dimensions.front() = std::ssize(pair.targets.bytes);
}

}  // namespace gputrain
