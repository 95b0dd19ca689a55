#include "runtime/kinds/arrays/array_copies.hpp"

#include <cmath>
#include <unordered_set>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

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

}  // namespace

RowHashes hash_samples(const ViewPair& train, const ViewPair* val, const nn::DataLayout& layout) {
  const nn::DType type = layout.input_type;
  if ((type == nn::DType::u8 ? repeats_by_nature<std::uint8_t> : repeats_by_nature<float>)(train.inputs,
                                                                                           type))
    return {};
  const bool is_narrow = !layout.input.is_spatial() && layout.input.c < 5;
  const auto hash = [&](const ViewPair& pair) {
    std::vector<std::uint64_t> hashes(pair.inputs.array().samples());
    add_hashes(pair.inputs, layout.input_type, hashes);
    if (val != nullptr && is_narrow) add_hashes(pair.targets, layout.target_type, hashes);
    return hashes;
  };
  return {hash(train), val != nullptr ? hash(*val) : std::vector<std::uint64_t>(), is_narrow};
}

}  // namespace gputrain
