#include "runtime/formats/safetensors.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <bit>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/formats/array.hpp"

namespace gputrain {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are written as they lie in memory");

constexpr std::size_t max_header_bytes = 16 << 20;
constexpr std::size_t length_bytes = 8;

const std::map<std::string, ElementType> element_types{{"F16", {ElementType::floating, 2}},
                                                       {"BF16", {ElementType::brain_floating, 2}},
                                                       {"F32", {ElementType::floating, 4}},
                                                       {"F64", {ElementType::floating, 8}},
                                                       {"I64", {ElementType::signed_integer, 8}}};

double decode(const ElementType& type, std::string_view bytes, std::size_t index) {
  return type.decode(reinterpret_cast<const std::uint8_t*>(bytes.data()) + index * type.bytes);
}

// Returns the bytes that it takes.
std::size_t read_entry(const std::string& name, const Json& entry, std::string_view data,
                       TensorFile& contents) {
  const std::string type_name = entry.at("dtype");
  if (!element_types.contains(type_name))
    throw InputError(fmt::format("'{}' has the type {}", printable(name), printable(type_name)));
  const ElementType& type = element_types.at(type_name);
  StoredTensor tensor{entry.at("shape")};
  const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
  double bytes = type.bytes;
  for (const std::int64_t side : tensor.shape) bytes *= side < 0 ? NAN : static_cast<double>(side);
  if (begin > end || bytes != static_cast<double>(end - begin))
    throw InputError(fmt::format("the size of '{}' does not fit its shape", printable(name)));
  if (end > data.size()) throw InputError("it is truncated");
  if (type_name == "I64" && end - begin == sizeof(std::int64_t)) {
    data.copy(reinterpret_cast<char*>(&contents.counters[name]), end - begin, begin);
    return end - begin;
  }
  tensor.values.resize((end - begin) / type.bytes);
  if (type_name == "F32") {
    data.copy(reinterpret_cast<char*>(tensor.values.data()), end - begin, begin);
  } else {
    for (std::size_t i = 0; i < tensor.values.size(); ++i)
      tensor.values[i] = static_cast<float>(decode(type, data.substr(begin), i));
  }
  contents.tensors[name] = std::move(tensor);
  return end - begin;
}

}  // namespace

TensorFile parse_safetensors(std::string_view bytes) {
  const double length = bytes.size() < length_bytes
                            ? INFINITY
                            : decode({ElementType::unsigned_integer, length_bytes}, bytes, 0);
  if (length > max_header_bytes)
    throw InputError("it does not start like one, or its header is over the limit of 16 MiB");
  if (length > static_cast<double>(bytes.size() - length_bytes)) throw InputError("it is truncated");
  const std::optional<Json> header = parse_json(bytes.substr(length_bytes, static_cast<std::size_t>(length)));
  if (!header || !header->is_object()) throw InputError("its header is not a JSON object");
  const std::string_view data = bytes.substr(length_bytes + static_cast<std::size_t>(length));
  std::size_t claimed_bytes = 0;
  TensorFile contents;
  try {
    for (const auto& item : header->items()) {
      if (item.key() != "__metadata__") {
        // Else a small file could list the same bytes until memory runs out.
        claimed_bytes += read_entry(item.key(), item.value(), data, contents);
        if (claimed_bytes > data.size()) throw InputError("its tensors overlap");
      } else if (!item.value().is_null()) {
        item.value().get_to(contents.metadata);
      }
    }
  } catch (const Json::exception&) {
    throw InputError("its header does not describe tensors");
  }
  return contents;
}

TensorFile read_safetensors(const fs::path& file) {
  const std::string bytes = read_file(file, "the weights", max_tensor_file_bytes);
  try {
    return parse_safetensors(bytes);
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("cannot read {} as safetensors: {}\ncopy it again, or save it with "
                    "safetensors.torch.save_file(model.state_dict(), ...)",
                    file.string(), error.what()));
  }
}

std::string to_safetensors(const TensorFile& contents) {
  Json header{{"__metadata__", contents.metadata}};
  std::vector<std::string_view> parts;
  std::size_t size = 0;
  const auto add = [&](const std::string& name, const char* type, const std::vector<std::int64_t>& shape,
                       const void* data, std::size_t bytes) {
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {size, size + bytes}}};
    parts.emplace_back(static_cast<const char*>(data), bytes);
    size += bytes;
  };
  // The wider type first keeps every tensor aligned, with no gaps, which the format forbids.
  for (const auto& [name, count] : contents.counters) add(name, "I64", {}, &count, sizeof count);
  for (const auto& [name, tensor] : contents.tensors)
    add(name, "F32", tensor.shape, tensor.values.data(), tensor.values.size() * sizeof(float));

  std::string text = json_text(header);
  text.append((length_bytes - text.size() % length_bytes) % length_bytes, ' ');
  const std::uint64_t length = text.size();
  std::string bytes(reinterpret_cast<const char*>(&length), length_bytes);
  bytes.reserve(length_bytes + length + size);
  bytes += text;
  for (const std::string_view part : parts) bytes += part;
  return bytes;
}

}  // namespace gputrain
