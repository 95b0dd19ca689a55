#include "nn/step/parameter_values.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/core/half.hpp"
#include "nn/core/random.hpp"

namespace gputrain::nn {
namespace {

// Calls visit(first, count) for each block.
void for_each_range(const Parameter& parameter,
                    const std::function<void(std::int64_t, std::int64_t)>& visit) {
  const std::int64_t size = parameter.shape.size();
  for (std::int64_t first = 0; first < size; first += block_size_of(parameter))
    visit(first, std::min(block_size_of(parameter), size - first));
}

float draw_value(const Initializer& initializer, RandomKey key) {
  if (initializer.kind == Initializer::constant) return initializer.value;
  if (initializer.kind == Initializer::uniform) return initializer.value * (2 * key.uniform() - 1);
  // This is the Box-Muller transform.
  const float radius = std::sqrt(-2 * std::log(1 - key.uniform()));
  return initializer.value * radius * std::cos(2 * std::numbers::pi_v<float> * key.at(0).uniform());
}

// Treats the values as a series of matrices of that size, and transposes each.
void transpose_each(std::span<float> to, std::int64_t rows, std::int64_t columns) {
  if (rows == 1 || columns == 1) return;
  const std::vector from(to.begin(), to.end());
  for (std::int64_t start = 0; start < std::ssize(from); start += rows * columns) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; ++column)
        to[start + column * rows + row] = from[start + row * columns + column];
    }
  }
}

}  // namespace

std::int64_t block_size_of(const Parameter& parameter) {
  return round_up<std::int64_t>(1 << 20, parameter.shape.sample_size());
}

void for_each_block(const Parameter& parameter, const ValueSource& source,
                    const std::function<void(std::int64_t, std::span<const float>)>& use) {
  std::vector<float> values;
  for_each_range(parameter, [&](std::int64_t first, std::int64_t count) {
    values.resize(count);
    source(parameter, first, values);
    use(first, values);
  });
}

Tensor block_of(const Tensor& tensor, std::int64_t first, std::size_t count) {
  return tensor.slice(first, tensor.shape.with_rows(static_cast<int>(count / tensor.shape.sample_size())));
}

WeightUploader::WeightUploader(const Graph& graph, Backend& backend, int threads)
    : graph_(graph), reads_all_(threads <= 1), pipeline_(threads, [&graph, &backend](const Block& block) {
        for (const Tensor& copy : block.copies) {
          for (const Piece& piece : graph.pieces_of(copy)) {
            if (!piece.stored) continue;
            copy.type == DType::f32 ? backend.write(piece.stored, &block.values[piece.first])
                                    : backend.write(piece.stored, &block.halves[piece.first]);
          }
        }
      }) {}

void WeightUploader::add(const Parameter& parameter, const ValueSource& source,
                         std::vector<Tensor> more_copies) {
  more_copies.insert(more_copies.begin(), {parameter.value, parameter.half});
  std::erase_if(more_copies, [](const Tensor& copy) { return !copy; });
  for_each_range(parameter, [&](std::int64_t first, std::int64_t count) {
    std::vector<Tensor> copies;
    bool is_needed = reads_all_;
    for (const Tensor& copy : more_copies) {
      for (const Piece& piece : graph_.pieces_of(copies.emplace_back(block_of(copy, first, count))))
        is_needed |= static_cast<bool>(piece.stored);
    }
    if (!is_needed) return;
    pipeline_.add([&parameter, &source, copies, first, count](Block& block) {
      block.copies = copies;
      block.values.resize(count);
      source(parameter, first, block.values);
      if (parameter.half) to_half(block.values, parameter.half.type, block.halves);
    });
  });
}

void to_torch_order(const Parameter& parameter, std::span<float> values) {
  transpose_each(values, std::int64_t{parameter.shape.h} * parameter.shape.w, parameter.shape.c);
}

void from_torch_order(const Parameter& parameter, std::span<float> values) {
  transpose_each(values, parameter.shape.c, std::int64_t{parameter.shape.h} * parameter.shape.w);
}

ValueSource initial_values(const Parameters& parameters, std::uint64_t seed, int threads) {
  std::map<std::string, RandomKey> keys;
  for (std::size_t i = 0; i < parameters.size(); ++i)
    keys[parameters[i].name] = random_key(seed, RandomUse::weights).at(i);
  return [keys, pool = std::make_shared<ThreadPool>(threads)](const Parameter& parameter, std::int64_t first,
                                                              std::span<float> values) {
    constexpr std::size_t chunk = 1 << 14;
    const RandomKey key = keys.at(parameter.name);
    const auto fill_chunk = [&](std::size_t index) {
      for (std::size_t i = index * chunk; i < std::min((index + 1) * chunk, values.size()); ++i)
        values[i] = draw_value(parameter.initializer, key.at(first + i));
    };
    if (values.size() <= chunk) return fill_chunk(0);
    pool->for_each(ceil_div(values.size(), chunk), fill_chunk).get();
  };
}

HostValues::HostValues(const Parameters& parameters, const ValueSource& source) {
  for (const Parameter& parameter : parameters) add(parameter, source);
}

void HostValues::add(const Parameter& parameter, const ValueSource& source) {
  // Touching new memory takes longer than copying to it, unless its pages are huge.
  constexpr std::size_t huge_page = 2 << 20;
  const std::size_t bytes = sizeof(float) * parameter.shape.size();
  const std::align_val_t alignment{bytes >= huge_page ? huge_page : alignof(float)};
  const std::shared_ptr<float> whole(static_cast<float*>(operator new(bytes, alignment)),
                                     [alignment](float* values) { operator delete(values, alignment); });
  if (bytes >= huge_page) madvise(whole.get(), bytes, MADV_HUGEPAGE);
  for_each_range(parameter, [&](std::int64_t first, std::int64_t count) {
    source(parameter, first, std::span(whole.get() + first, count));
  });
  by_name_[parameter.name] = whole;
}

void HostValues::operator()(const Parameter& parameter, std::int64_t first, std::span<float> values) const {
  std::copy_n(by_name_.at(parameter.name).get() + first, values.size(), values.begin());
}

}  // namespace gputrain::nn
