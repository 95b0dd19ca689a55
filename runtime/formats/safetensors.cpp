#include "runtime/formats/safetensors.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <bit>
#include <cmath>
#include <numeric>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/formats/foreign_files.hpp"

namespace gputrain {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are written as they lie in memory");

constexpr std::size_t length_bytes = 8;

const std::map<std::string, ElementType> element_types{
    {"F16", {ElementType::floating, 2}},       {"BF16", {ElementType::brain_floating, 2}},
    {"F32", {ElementType::floating, 4}},       {"F64", {ElementType::floating, 8}},
    {"I32", {ElementType::signed_integer, 4}}, {"I64", {ElementType::signed_integer, 8}}};

// Adds one entry of the header to `file`, and returns its size in bytes. The tensors' data lies between
// `data_start` and `file_size`.
std::uint64_t add_entry(const std::string& name, const Json& entry, std::uint64_t data_start,
                        std::uint64_t file_size, TensorFile& file) {
  const std::string type_name = entry.at("dtype");
  if (!element_types.contains(type_name))
    throw InputError(fmt::format("'{}' has the type {}", printable(name), printable(type_name)));
  const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::uint64_t, std::uint64_t>>();
  const StoredTensor tensor{entry.at("shape"), element_types.at(type_name), data_start + begin};
  double bytes = tensor.type.bytes;
  for (const std::int64_t length : tensor.shape) bytes *= length < 0 ? NAN : static_cast<double>(length);
  if (begin > end || bytes != static_cast<double>(end - begin))
    throw InputError(fmt::format("the size of '{}' does not fit its shape", printable(name)));
  if (end > file_size - data_start) throw InputError("it is truncated");
  // A state_dict that was cast as a whole has counters of a floating-point type.
  const bool is_counter =
      bytes == tensor.type.bytes && (type_name == "I64" || name.ends_with("num_batches_tracked"));
  (is_counter ? file.counters : file.tensors)[name] = tensor;
  return end - begin;
}

}  // namespace

TensorFile::TensorFile(std::shared_ptr<const InputFile> file) : file_(std::move(file)) {
  std::uint64_t length = UINT64_MAX;
  if (file_->size() >= length_bytes) file_->read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > max_safetensors_header)
    throw InputError("it does not start like one, or its header is over the limit of 100 MB");
  const std::uint64_t data_start = length_bytes + length;
  if (data_start > file_->size()) throw InputError("it is truncated");
  const std::optional<Json> header = parse_json(file_->read_string(length_bytes, length));
  if (!header || !header->is_object()) throw InputError("its header is not a JSON object");

  std::uint64_t claimed_bytes = 0;
  try {
    for (const auto& item : header->items()) {
      if (item.key() != "__metadata__") {
        claimed_bytes += add_entry(item.key(), item.value(), data_start, file_->size(), *this);
        if (claimed_bytes > file_->size() - data_start) throw InputError("its tensors overlap");
      } else if (!item.value().is_null()) {
        item.value().get_to(metadata);
      }
    }
  } catch (const Json::exception&) {
    throw InputError("its header does not describe tensors");
  }
}

void TensorFile::read(const StoredTensor& tensor, std::int64_t first, std::span<float> values) const {
  const ElementType& type = tensor.type;
  const std::uint64_t offset = tensor.offset + first * type.bytes;
  if (type.kind == ElementType::floating && type.bytes == sizeof(float))
    return file_->read(offset, std::as_writable_bytes(values));
  std::vector<std::uint8_t> bytes(values.size() * type.bytes);
  file_->read(offset, std::as_writable_bytes(std::span(bytes)));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(type.decode(&bytes[i * type.bytes]));
}

std::int64_t TensorFile::read_counter(const std::string& name) const {
  const auto counter = counters.find(name);
  if (counter == counters.end()) return 0;
  const ElementType& type = counter->second.type;
  const double value = type.decode(
      reinterpret_cast<const std::uint8_t*>(file_->read_string(counter->second.offset, type.bytes).data()));
  return value >= 0 && value < 0x1p53 ? static_cast<std::int64_t>(value) : 0;
}

TensorFile open_safetensors(const fs::path& file) {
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

void write_safetensors(const TensorFileContents& contents, const ByteSink& sink) {
  Json header{{"__metadata__", contents.metadata}};
  std::int64_t size = 0;
  const auto add = [&](const std::string& name, const char* type, const nn::Dims& shape) {
    const std::int64_t bytes = std::accumulate(shape.begin(), shape.end(),
                                               std::int64_t{element_types.at(type).bytes}, std::multiplies{});
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {size, size + bytes}}};
    size += bytes;
  };
  // The wider type comes first. That aligns every tensor without gaps, which the format forbids.
  for (const auto& counter : contents.counters) add(counter.first, "I64", {});
  for (const auto& [name, tensor] : contents.tensors) add(name, "F32", tensor.shape);

  std::string text = json_text(header);
  text.resize(nn::round_up(text.size(), length_bytes), ' ');
  const auto write_integer = [&](std::int64_t value) {
    sink({reinterpret_cast<const char*>(&value), sizeof value});
  };
  write_integer(std::ssize(text));
  sink(text);
  for (const auto& counter : contents.counters) write_integer(counter.second);
  for (const auto& tensor : contents.tensors) tensor.second.write_values(sink);
}

}  // namespace gputrain
