#include "runtime/library/input_converter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "nn/core/thread_pool.hpp"
#include "runtime/kinds/arrays/host_data.hpp"
#include "runtime/kinds/arrays/targets.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

template <class Real>
void check_finite_values(const Real* values, const Tensor& tensor, const std::string& name) {
  const auto is_finite = [](Real value) { return std::abs(value) <= std::numeric_limits<float>::max(); };
  const Real* end = values + tensor.size();
  // The common case uses count_if, which vectorises; find_if_not does not. One core is slower than a GPU.
  const auto parts = static_cast<int>(std::clamp<std::int64_t>(tensor.size() >> 22, 1, usable_cpu_count()));
  std::atomic<std::int64_t> finite = 0;
  const auto count = [&](std::size_t part) {
    const auto start_of = [&](std::size_t index) { return values + tensor.size() * index / parts; };
    finite += std::count_if(start_of(part), start_of(part + 1), is_finite);
  };
  parts == 1 ? count(0) : nn::ThreadPool(parts).for_each(parts, count).get();
  if (finite == tensor.size()) return;
  const Real* found = std::find_if_not(values, end, is_finite);
  throw InputError(
      fmt::format("{} hold {} in sample {}, which is not a finite 32-bit number\nnothing was changed; "
                  "replace it, or leave the batch out",
                  name, *found, (found - values) / (tensor.size() / tensor.shape.front())));
}

}  // namespace

void InputConverter::check_tensor(const Tensor& tensor, const std::string& name, std::int64_t rows,
                                  const Shape& sample) const {
  check_sound(tensor, name);
  check_shape(tensor, name, rows, sample);
  if (rows > 0) device_.check_and_synchronize(tensor, name);
}

const float* InputConverter::to_floats(const Tensor& tensor, const std::string& name) {
  if (tensor.type == Tensor::float64 && tensor.memory == Tensor::host) {
    const auto* values = static_cast<const double*>(tensor.data);
    check_finite_values(values, tensor, name);
    return converted_.emplace_back(values, values + tensor.size()).data();
  }
  if (tensor.type != Tensor::float32)
    throw InputError(name +
                     " must be float32, or in host memory float64\nconvert them; a Rank takes bytes as "
                     "inputs with data.type: uint8");
  const auto* values = static_cast<const float*>(tensor.data);
  if (tensor.memory == Tensor::host) check_finite_values(values, tensor, name);
  return values;
}

Array InputConverter::on_host(const Tensor& tensor, const std::string& name) {
  Array array = array_of(tensor, name);
  if (tensor.memory == Tensor::device) {
    array.borrowed = nullptr;
    array.bytes = device_.download(tensor, tensor.size() * array.type.bytes);
  }
  return array;
}

// Tokens and labels on a GPU are copied to the host and checked too, since kernels use them as indices.
const int* InputConverter::to_tokens(const Tensor& tensor, const std::string& name,
                                     const IgnoredTargets& ignored, std::vector<int>& to) {
  to.resize(tensor.size());
  copy_tokens(on_host(tensor, name), 0, layout_, ignored, to);
  return to.data();
}

const int* InputConverter::to_labels(const Tensor& tensor, const IgnoredTargets& ignored) {
  const Array array = on_host(tensor, "the labels");
  labels_.resize(tensor.size());
  for (std::int64_t i = 0; i < std::ssize(labels_); ++i) {
    const double label = array.at(i);
    if (!ignored.contains(label) &&
        (!(label >= 0 && label < layout_.output.c) || label != std::floor(label))) {
      throw InputError(
          fmt::format("sample {} has the label {}\ndata.classes is {}, so labels are whole numbers from 0 to "
                      "{}; data.ignore_label names one that means unlabelled",
                      i / layout_.target.size(), label, layout_.output.c, layout_.output.c - 1));
    }
    labels_[i] = ignored.contains(label) ? nn::ignored_label : static_cast<int>(label);
  }
  return labels_.data();
}

const void* InputConverter::inputs(const Tensor& tensor, std::int64_t rows) {
  check_tensor(tensor, "the inputs", rows, layout_.input_dims());
  if (layout_.has_tokens()) return to_tokens(tensor, "the inputs", {}, tokens_);
  if (layout_.input_type == nn::DType::f32) return to_floats(tensor, "the inputs");
  if (tensor.type == Tensor::uint8) return tensor.data;
  throw InputError("the inputs must be uint8, as this model's training data is\ngive it bytes from 0 to 255");
}

const void* InputConverter::targets(const Tensor& tensor, std::int64_t rows, nn::TargetKind kind,
                                    const IgnoredTargets& ignored) {
  const bool are_labels = layout_.target_type == nn::DType::i32;
  const bool are_integers = tensor.type != Tensor::float32 && tensor.type != Tensor::float64;
  if (!are_labels && are_integers && kind == nn::TargetKind::classes)
    throw InputError(
        "the targets are whole numbers, and the config expects probabilities\nfor labels, write data.classes "
        "in place of data.target_shape");
  check_tensor(tensor, "the targets", rows, layout_.target_dims());
  if (layout_.has_tokens()) return to_tokens(tensor, "the labels", ignored, labels_);
  if (are_labels) return to_labels(tensor, ignored);
  if (tensor.memory == Tensor::device && !ignored.stated) return to_floats(tensor, "the targets");
  Array array = on_host(tensor, "the targets");
  array.dimensions = {rows, layout_.target.c, layout_.target.h, layout_.target.w};
  check_target_values(kind, SampleView(array, false, ignored));
  if (!are_integers && !ignored.stated) return to_floats(tensor, "the targets");
  std::vector<float>& values = converted_.emplace_back(tensor.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = ignored.contains(array.at(i)) ? NAN : static_cast<float>(array.at(i));
  return values.data();
}

const void* InputConverter::gradient(const Tensor& tensor, std::int64_t rows) {
  check_tensor(tensor, "the gradients", rows, layout_.output_dims());
  return to_floats(tensor, "the gradients");
}

const void* InputConverter::padded(const Tensor& tensor, std::int64_t rows, double factor) {
  std::vector<float>& values = converted_.emplace_back(rows * layout_.output.size());
  if (tensor.size() == 0) return values.data();
  const Array array = on_host(tensor, "the gradients");
  for (std::int64_t i = 0; i < tensor.size(); ++i) values[i] = static_cast<float>(factor * array.at(i));
  return values.data();
}

void InputConverter::infer(const Tensor& from, const Tensor& to,
                           const std::function<nn::HostedTrainer&(std::int64_t rows)>& trainer_for) {
  check_sound(from, "the inputs");
  std::int64_t remaining = from.shape.front();
  const auto* input = static_cast<const std::byte*>(inputs(from, remaining));
  check_tensor(to, "the outputs", remaining, layout_.output_dims());
  if (to.type != Tensor::float32 || !to.is_writable)
    throw InputError("the outputs must be float32, and not const\nmake their Tensor from a float*");
  for (auto* output = static_cast<float*>(const_cast<void*>(to.data)); remaining > 0;) {
    nn::HostedTrainer& trainer = trainer_for(remaining);
    // What is left after the whole batches may suit a smaller trainer.
    const std::int64_t rest = remaining % trainer.rows_at_once();
    const std::int64_t rows = remaining > rest ? remaining - rest : rest;
    trainer.infer(input, rows, output);
    input += rows * layout_.input.size() * size_of(layout_.input_type);
    output += rows * layout_.output.size();
    remaining -= rows;
  }
}

}  // namespace gputrain
