// gputrain-parquet writes the rows of a Parquet file as JSON Lines, followed by a zero byte. It gets the file
// and the output as descriptors, and the limit on the output's size as an argument.
#include <arrow/api.h>
#include <arrow/io/file.h>
#include <fmt/format.h>
#include <parquet/arrow/reader.h>

#include <cstdio>

#include "runtime/base/json.hpp"
#include "runtime/formats/text_file.hpp"
#include "runtime/os/helpers.hpp"

namespace gputrain {
namespace {

template <class T>
T checked(arrow::Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return std::move(result).ValueUnsafe();
}

Json value_at(const arrow::Array& array, std::int64_t index);

// A struct has every field that any row has, so a null among them stands for a key that is absent.
Json object_at(const arrow::StructArray& array, std::int64_t index) {
  Json object = Json::object();
  for (int i = 0; i < array.num_fields(); ++i) {
    if (Json value = value_at(*array.field(i), index); !value.is_null())
      object[array.type()->field(i)->name()] = std::move(value);
  }
  return object;
}

Json list_of(const arrow::Array& items) {
  Json list = Json::array();
  for (std::int64_t i = 0; i < items.length(); ++i) list.push_back(value_at(items, i));
  return list;
}

Json map_of(const arrow::StructArray& pairs) {
  Json object = Json::object();
  for (std::int64_t i = 0; i < pairs.length(); ++i) {
    const Json key = value_at(*pairs.field(0), i);
    object[key.is_string() ? key.get<std::string>() : key.dump()] = value_at(*pairs.field(1), i);
  }
  return object;
}

// Bytes that are no text, such as a picture's, become an object, which no reader takes for text.
Json text_of(std::string bytes) {
  return is_utf8(bytes) ? Json(std::move(bytes)) : Json{{"bytes", bytes.size()}};
}

// A float of 32 bits is written with its own shortest digits, as it would be in a CSV file.
template <class Number>
Json fraction_of(Number number) {
  if (std::isnan(number)) return {};
  const std::string digits = fmt::format("{}", number);
  return std::isinf(number) ? Json(digits) : Json(std::strtod(digits.c_str(), nullptr));
}

Json value_at(const arrow::Array& array, std::int64_t index) {
  using arrow::Type;
  if (array.IsNull(index)) return {};
  switch (array.type_id()) {
    case Type::BOOL:
      return static_cast<const arrow::BooleanArray&>(array).Value(index);
    case Type::INT64:
      return static_cast<const arrow::Int64Array&>(array).Value(index);
    case Type::FLOAT:
      return fraction_of(static_cast<const arrow::FloatArray&>(array).Value(index));
    case Type::DOUBLE:
      return fraction_of(static_cast<const arrow::DoubleArray&>(array).Value(index));
    case Type::STRUCT:
      return object_at(static_cast<const arrow::StructArray&>(array), index);
    case Type::MAP:
      return map_of(static_cast<const arrow::StructArray&>(
          *static_cast<const arrow::MapArray&>(array).value_slice(index)));
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return value_at(*coded.dictionary(), coded.GetValueIndex(index));
    }
    case Type::EXTENSION: {
      const auto& extended = static_cast<const arrow::ExtensionArray&>(array);
      const Json value = value_at(*extended.storage(), index);
      const bool holds_json =
          extended.extension_type()->extension_name() == "arrow.json" && value.is_string();
      return holds_json ? parse_json(value.get<std::string>()).value_or(value) : value;
    }
    default:
      break;
  }
  const std::shared_ptr<arrow::Scalar> scalar = checked(array.GetScalar(index));
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(scalar.get()))
    return list_of(*list->value);
  if (const auto* text = dynamic_cast<const arrow::BaseBinaryScalar*>(scalar.get()))
    return text_of(text->value->ToString());
  const std::string text = scalar->ToString();
  return arrow::is_numeric(array.type_id()) ? parse_json(text).value_or(Json()) : Json(text);
}

void write_rows(int input, std::FILE* output, std::size_t max_bytes) {
  const auto file = checked(
      parquet::arrow::OpenFile(checked(arrow::io::ReadableFile::Open(input)), arrow::default_memory_pool()));
  file->set_batch_size(1024);
  const auto batches = checked(file->GetRecordBatchReader());
  std::size_t written = 0;
  while (const std::shared_ptr<arrow::RecordBatch> batch = checked(batches->Next())) {
    if (const arrow::Status status = batch->ValidateFull(); !status.ok())
      throw std::runtime_error(status.message());
    for (std::int64_t index = 0; index < batch->num_rows(); ++index) {
      std::string line;
      for (int column = 0; column < batch->num_columns(); ++column) {
        // pandas stores the numbers of a table's rows under such a name.
        if (batch->column_name(column).starts_with("__index_level_")) continue;
        line += fmt::format("{}{}:{}", line.empty() ? "" : ",", json_text(batch->column_name(column)),
                            json_text(value_at(*batch->column(column), index)));
      }
      if ((written += line.size() + 3) > max_bytes)
        throw std::length_error(fmt::format(
            "its rows take more than the limit of {} MiB\nsplit it into several files", max_bytes >> 20));
      fmt::print(output, "{{{}}}\n", line);
    }
  }
  std::fputc(0, output);
}

}  // namespace
}  // namespace gputrain

int main(int argc, char** argv) try {
  using gputrain::Process;
  if (!gputrain::is_started_by_own_version("gputrain-parquet", argc, argv) || argc != 3) return 2;
  std::FILE* output = fdopen(Process::first_passed + 1, "w");
  gputrain::write_rows(Process::first_passed, output, std::stoull(argv[2]));
  return std::fclose(output) == 0 ? 0 : 1;
} catch (const std::length_error& error) {
  std::fputs(error.what(), stderr);
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%.300s\ncopy the file again, or save it again with pandas", error.what());
  return 1;
}
