#include "runtime/kinds/arrays/host_data.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/kinds/arrays/targets.hpp"

namespace gputrain {
namespace {

constexpr double size_limit = 0x1p31;

// The product is a double so that it cannot overflow.
double product_of(std::span<const std::int64_t> sides) {
  return std::accumulate(sides.begin(), sides.end(), 1.0, [](double product, std::int64_t side) {
    return product * static_cast<double>(side);
  });
}

Shape squeeze(Shape sides) {
  std::erase(sides, 1);
  return sides;
}

// Checks the host's arrays, and gives them the sample shapes that the config states, if it states any. `part`
// is "training" or "validation".
ArrayPair borrow_pair(const ArrayOptions& options, const LabelledArrays& arrays, const std::string& part) {
  const auto borrow = [&](const Tensor& tensor, const std::string& name, const Shape& stated) {
    check_sound(tensor, name);
    if (tensor.memory != Tensor::host)
      throw InputError(
          name +
          " are in device memory, which workers cannot reach\ncopy them to the host, or train with a Rank");
    if (tensor.shape.front() == 0) throw InputError(name + " hold no sample\ngive some");
    Array array = array_of(tensor, name);
    if (stated.empty()) return array;
    check_shape(tensor, name, array.samples(), stated);
    array.dimensions.resize(1);
    array.dimensions.insert(array.dimensions.end(), stated.begin(), stated.end());
    return array;
  };
  return check_sample_counts(
      {borrow(arrays.inputs, "the host's " + part + " inputs", options.shape),
       borrow(arrays.targets, "the host's " + part + " targets", options.target_shape)});
}

// Converts [], [features], [height, width] or [channels, height, width] to a sample's shape. The two sides of
// a signal are [channels, length].
nn::Shape sample_with(const Shape& sides, bool is_signal) {
  const auto side = [&](std::size_t i) { return static_cast<int>(sides[i]); };
  if (sides.size() == 3) return {1, side(1), side(2), side(0)};
  if (sides.size() == 2)
    return is_signal ? nn::Shape{1, 1, side(1), side(0)} : nn::Shape{1, side(0), side(1), 1};
  return nn::vector_shape(sides.empty() ? 1 : side(0));
}

}  // namespace

void check_sound(const Tensor& tensor, const std::string& name) {
  const Shape& shape = tensor.shape;
  if (shape.empty() || shape.size() > 4 || shape.front() < 0 || product_of({shape.data(), 1}) >= size_limit ||
      std::any_of(shape.begin() + 1, shape.end(), [](std::int64_t side) { return side < 1; }) ||
      product_of(std::span(shape).subspan(1)) >= size_limit) {
    throw InputError(
        fmt::format("{} cannot have the shape {}\ngive the number of samples, and then up to three sides",
                    name, nn::format_dims(shape)));
  }
  if (tensor.data == nullptr && shape.front() > 0)
    throw InputError(name + " are a null pointer\nallocate them first");
}

void check_shape(const Tensor& tensor, const std::string& name, std::int64_t rows, const Shape& sample) {
  if (tensor.shape.front() == rows &&
      squeeze({tensor.shape.begin() + 1, tensor.shape.end()}) == squeeze(sample))
    return;
  Shape wanted = sample;
  wanted.insert(wanted.begin(), rows);
  throw InputError(fmt::format(
      "{} have the shape {}, and should have {}\nsamples come first, and channels before height and width",
      name, nn::format_dims(tensor.shape), nn::format_dims(wanted)));
}

Array array_of(const Tensor& tensor, const std::string& name) {
  // The types are listed in the order of Tensor::Type.
  constexpr std::array<ElementType, 5> types{{{ElementType::unsigned_integer, 1},
                                              {ElementType::signed_integer, 4},
                                              {ElementType::signed_integer, 8},
                                              {ElementType::floating, 4},
                                              {ElementType::floating, 8}}};
  return {.name = name,
          .dimensions = tensor.shape,
          .type = types.at(tensor.type),
          .borrowed = static_cast<const std::uint8_t*>(tensor.data)};
}

SourceArrays read_host_arrays(const DataJob& job, const ArrayOptions& options) {
  const std::optional<HostData>& data = job.data.host_arrays;
  if (!data) {
    job.refuse("data.format",
               "is host, and no program has brought the arrays\nfrom C++, pass them to train as .data; on "
               "the command line, name files instead");
  }
  if (options.host_inputs_are_bytes &&
      *options.host_inputs_are_bytes != (data->train.inputs.type == Tensor::uint8))
    job.refuse("data.type", "is not that of the host's inputs\nremove it");
  return {borrow_pair(options, data->train, "training"),
          data->val ? std::optional(borrow_pair(options, *data->val, "validation")) : std::nullopt};
}

void copy_tokens(const Array& from, std::int64_t first, const nn::DataLayout& layout,
                 const IgnoredTargets& ignored, std::span<int> to) {
  for (std::int64_t i = 0; i < std::ssize(to); ++i) {
    const double token = from.at(first + i);
    if (!ignored.contains(token) && !(token >= 0 && token < layout.output.c && token == std::floor(token)))
      throw InputError(
          fmt::format("{} have the token {} in sample {}, and the vocabulary has the tokens 0 to {}\nuse the "
                      "model's own tokenizer, or raise its vocab_size or data.classes",
                      from.name, token, (first + i) / layout.input.w, layout.output.c - 1));
    to[i] = ignored.contains(token) ? nn::ignored_label : static_cast<int>(token);
  }
}

Dataset describe_host_batches(const DataJob& job, const ArrayOptions& options) {
  const DataSettings& data = job.data;
  if (options.shape.empty()) job.refuse("data.shape", "is missing\ngive the shape of one input");
  if (options.target_shape.empty() && !data.classes)
    job.refuse("data.target_shape", "is missing\ngive the shape of one target, or data.classes for labels");

  nn::DataLayout layout{
      .input = sample_with(options.shape, options.is_signal()),
      .target = sample_with(options.target_shape, options.is_signal()),
      .output = sample_with(options.target_shape, options.is_signal()),
      .input_type = options.host_inputs_are_bytes.value_or(false) ? nn::DType::u8 : nn::DType::f32,
      .target_type = nn::DType::f32,
      .train_samples = std::max(data.samples, job.batch_size),
      .mode = nn::DataMode::hosted,
      .is_signal = options.is_signal()};
  if (data.classes && data.classes != layout.target.c) {
    if (layout.target.c > 1 || job.targets != nn::TargetKind::classes)
      job.refuse("data.classes",
                 "is for labels under cross_entropy, one for each sample or pixel\nremove it, or change "
                 "data.target_shape and train.loss");
    layout.target_type = nn::DType::i32;
    layout.output.c = *data.classes;
  }
  return {.description = {.layout = layout,
                          .ignored = ignored_targets(job, {}, layout.target),
                          .input_normalization = Normalization::none(layout.input.c),
                          .target_normalization = Normalization::none(layout.target.c)},
          .class_totals = std::vector(layout.output.c, 1.0)};
}

}  // namespace gputrain
