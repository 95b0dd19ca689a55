#include "runtime/formats/safetensors.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <bit>
#include <cmath>
#include <numeric>
#include <regex>

#include "nn/core/half.hpp"
#include "nn/core/pipeline.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/meter.hpp"
#include "runtime/base/text.hpp"
#include "runtime/formats/foreign_files.hpp"

namespace gputrain {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are written as they lie in memory");

constexpr std::size_t length_bytes = 8;

// The checksum is computed with blank_checksum in its place. Its key sorts first, so it is always at the same
// offset. A space follows it, which a program that saves the file again does not keep.
constexpr std::string_view checksum_lead = R"({"__metadata__":{"checksum":")";
constexpr std::size_t checksum_start = length_bytes + checksum_lead.size();
constexpr std::string_view blank_checksum = "00000000";
constexpr std::size_t checksum_end = checksum_start + blank_checksum.size();

const std::map<std::string, ElementType> element_types{
    {"F16", {ElementType::floating, 2}},        {"BF16", {ElementType::brain_floating, 2}},
    {"F32", {ElementType::floating, 4}},        {"F64", {ElementType::floating, 8}},
    {"I32", {ElementType::signed_integer, 4}},  {"I64", {ElementType::signed_integer, 8}},
    {"U8", {ElementType::unsigned_integer, 1}}, {"BOOL", {ElementType::boolean, 1}}};

std::int64_t count_values(const nn::Dims& shape) {
  return static_cast<std::int64_t>(
      std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies{}));
}

struct WrittenBlock {
  std::vector<float> values;
  std::vector<std::uint16_t> halves;
  std::span<const std::byte> bytes;  // Those of one of the two.
  Checksum checksum;
};

// Adds one entry of the header to `file`, and returns its size in bytes. The tensors' data lies in `input`,
// from `data_start` on.
std::uint64_t add_entry(const std::string& name, const Json& entry,
                        const std::shared_ptr<const InputFile>& input, std::uint64_t data_start,
                        TensorFile& file) {
  const std::string type_name = entry.at("dtype");
  if (!element_types.contains(type_name))
    throw InputError(fmt::format("'{}' has the type {}", printable(name), printable(type_name)));
  const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::uint64_t, std::uint64_t>>();
  const StoredTensor tensor{entry.at("shape"), element_types.at(type_name), input, data_start + begin};
  double bytes = tensor.type.bytes;
  for (const std::int64_t length : tensor.shape) bytes *= length < 0 ? NAN : static_cast<double>(length);
  if (begin > end || bytes != static_cast<double>(end - begin))
    throw InputError(fmt::format("the size of '{}' does not fit its shape", printable(name)));
  if (end > input->size() - data_start) throw InputError("it is truncated");
  // A state_dict that was cast as a whole has counters of a floating-point type.
  const bool is_counter =
      bytes == tensor.type.bytes && (type_name == "I64" || name.ends_with("num_batches_tracked"));
  (is_counter ? file.counters : file.tensors)[name] = tensor;
  return end - begin;
}

}  // namespace

TensorFile::TensorFile(const std::shared_ptr<const InputFile>& input) : input(input) {
  std::uint64_t length = UINT64_MAX;
  if (input->size() >= length_bytes) input->read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > max_safetensors_header)
    throw InputError("it does not start like one, or its header is over the limit of 100 MB");
  const std::uint64_t data_start = length_bytes + length;
  if (data_start > input->size()) throw InputError("it is truncated");
  const std::optional<Json> header = parse_json(input->read_string(length_bytes, length));
  if (!header || !header->is_object()) throw InputError("its header is not a JSON object");

  std::uint64_t claimed_bytes = 0;
  try {
    for (const auto& item : header->items()) {
      if (item.key() != "__metadata__") {
        claimed_bytes += add_entry(item.key(), item.value(), input, data_start, *this);
        if (claimed_bytes > input->size() - data_start) throw InputError("its tensors overlap");
      } else if (!item.value().is_null()) {
        item.value().get_to(metadata);
      }
    }
  } catch (const Json::exception&) {
    throw InputError("its header does not describe tensors");
  }
}

void StoredTensor::read(std::int64_t first, std::span<float> values) const {
  const std::uint64_t start = offset + first * type.bytes;
  if (type.kind == ElementType::floating && type.bytes == sizeof(float))
    return file->read_unchanged(start, std::as_writable_bytes(values));
  if (type.bytes == sizeof(std::uint16_t)) {
    std::vector<std::uint16_t> bits(values.size());
    file->read_unchanged(start, std::as_writable_bytes(std::span(bits)));
    return nn::from_half(bits, type.kind == ElementType::floating ? nn::DType::f16 : nn::DType::bf16, values);
  }
  std::vector<std::uint8_t> bytes(values.size() * type.bytes);
  file->read_unchanged(start, std::as_writable_bytes(std::span(bytes)));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(type.decode(&bytes[i * type.bytes]));
}

std::uint64_t StoredTensor::bytes() const { return count_values(shape) * type.bytes; }

std::int64_t TensorFile::read_counter(const std::string& name) const {
  const auto counter = counters.find(name);
  if (counter == counters.end()) return 0;
  const ElementType& type = counter->second.type;
  const double value = type.decode(reinterpret_cast<const std::uint8_t*>(
      counter->second.file->read_string(counter->second.offset, type.bytes).data()));
  return value >= 0 && value < 0x1p53 ? static_cast<std::int64_t>(value) : 0;
}

std::set<std::string> shards_in(const fs::path& index) try {
  std::set<std::string> shards;
  const Json json =
      parse_json(read_file(index, "the index of the weights", max_safetensors_header)).value_or(Json());
  for (const Json& entry : json.at("weight_map")) {
    const std::string name = entry;
    if (name.size() > 200 || !std::regex_match(name, std::regex(R"(\w[\w.-]*\.safetensors)")))
      throw InputError(fmt::format(
          "{} lists '{}', which is not the name of a safetensors file beside it\nsave the model again",
          index.string(), printable(name.substr(0, 200))));
    shards.insert(name);
  }
  return shards;
} catch (const Json::exception&) {
  throw InputError(index.string() + " does not list the files of a model\ncopy it again");
}

// NOLINTNEXTLINE(misc-no-recursion): a shard is never an index
TensorFile open_safetensors(const fs::path& file) {
  if (file.string().ends_with(".index.json")) {
    TensorFile all;
    for (const std::string& name : shards_in(file)) {
      TensorFile shard = open_safetensors(file.parent_path() / name);
      all.tensors.merge(shard.tensors);
      all.counters.merge(shard.counters);
      if (!shard.tensors.empty())
        throw InputError(
            fmt::format("two of the files that {} lists hold '{}'\nsave the model again, in an empty folder",
                        file.string(), printable(shard.tensors.begin()->first)));
    }
    return all;
  }
  const auto input = std::make_shared<InputFile>(file, "the weights");
  try {
    return TensorFile(input);
  } catch (const InputError& error) {
    refuse_foreign_file(file);
    throw InputError(
        fmt::format("cannot read {} as safetensors: {}\ncopy it again, or save it with "
                    "safetensors.torch.save_file(model.state_dict(), ...)",
                    file.string(), error.what()));
  }
}

std::string write_safetensors(const TensorFileContents& contents, const std::string& name,
                              const ByteSink& sink) {
  Json header{{"__metadata__", contents.metadata}};
  std::int64_t size = 0;
  const auto add = [&](const std::string& key, const char* type, const nn::Dims& shape) {
    const std::int64_t bytes = count_values(shape) * element_types.at(type).bytes;
    header[key] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {size, size + bytes}}};
    size += bytes;
  };
  // The wider type comes first. That aligns every tensor without gaps, which the format forbids.
  for (const auto& counter : contents.counters) add(counter.first, "I64", {});
  for (const auto& [key, tensor] : contents.tensors)
    add(key, contents.rounds_to_bf16 ? "BF16" : "F32", tensor.shape);
  for (const auto& [key, bytes] : contents.texts) add(key, "U8", {std::ssize(bytes)});

  std::string text = json_text(header);
  if (text.starts_with(checksum_lead)) text.insert(checksum_end - length_bytes + 1, 1, ' ');
  text.resize(nn::round_up(text.size(), length_bytes), ' ');
  Checksum checksum;
  const auto write = [&](std::string_view bytes) {
    checksum.add(std::as_bytes(std::span(bytes)));
    sink(bytes);
  };
  const auto write_integer = [&](std::int64_t value) {
    write({reinterpret_cast<const char*>(&value), sizeof value});
  };
  write_integer(std::ssize(text));
  write(text);
  for (const auto& counter : contents.counters) write_integer(counter.second);
  Meter meter("writing " + name, size);
  nn::Pipeline<WrittenBlock> pipeline(contents.threads, [&](const WrittenBlock& block) {
    sink({reinterpret_cast<const char*>(block.bytes.data()), block.bytes.size()});
    checksum.append(block.checksum, block.bytes.size());
    meter.add(block.bytes.size());
  });
  for (const auto& entry : contents.tensors) {
    const TensorFileContents::Tensor& tensor = entry.second;
    for (std::int64_t first = 0; first < count_values(tensor.shape); first += tensor.block_size) {
      pipeline.add([&contents, &tensor, first](WrittenBlock& block) {
        block.values.resize(std::min(tensor.block_size, count_values(tensor.shape) - first));
        tensor.read(first, block.values);
        if (contents.rounds_to_bf16) nn::to_half(block.values, nn::DType::bf16, block.halves);
        block.bytes = contents.rounds_to_bf16 ? std::as_bytes(std::span(block.halves))
                                              : std::as_bytes(std::span(block.values));
        block.checksum = {};
        if (contents.metadata.contains("checksum")) block.checksum.add(block.bytes);
      });
    }
  }
  pipeline.finish();
  for (const auto& named : contents.texts) write(named.second);
  return checksum.text();
}

void stage_with_checksum(const fs::path& file, TensorFileContents contents) {
  contents.metadata["checksum"] = blank_checksum;
  StagedFile staged(file);
  staged.overwrite(checksum_start, write_safetensors(contents, file.filename(),
                                                     [&](std::string_view bytes) { staged.append(bytes); }));
  staged.finish();
}

bool matches_its_checksum(const InputFile& file) {
  if (file.size() < checksum_end) return false;
  const std::string start = file.read_string(0, checksum_start).append(blank_checksum);
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(start)));
  checksum.append(checksum_of_part(file, checksum_end, file.size() - checksum_end),
                  file.size() - checksum_end);
  return checksum.text() == file.read_string(checksum_start, blank_checksum.size());
}

// Earlier checkpoints lack the space, and are known by the order of their keys.
bool has_own_checksum(const TensorFile& file) {
  if (!file.input || file.input->read_string(length_bytes, checksum_lead.size()) != checksum_lead)
    return false;
  const std::string next = file.input->read_string(checksum_end, 32);
  return next.starts_with("\" ,") || (file.metadata.contains("gputrain_checkpoint") &&
                                      next.starts_with(R"(","format":"pt","gputrain":)"));
}

}  // namespace gputrain
