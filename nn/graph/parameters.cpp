#include "nn/graph/parameters.hpp"

#include <algorithm>
#include <functional>

namespace gputrain::nn {
namespace {

std::int64_t room_for(const Shape& shape) { return shape.with_rows(with_spare_rows(shape.n)).size(); }

// Lengthens a flat buffer by room for `shape`, and returns that room.
Tensor extend(Graph& graph, Tensor& flat, const Shape& shape) {
  const Tensor room = flat.slice(flat.size(), shape);
  flat.shape = flat_shape(flat.size() + round_up<std::int64_t>(room_for(shape), parameter_alignment));
  graph.buffers[flat.buffer].bytes = flat.bytes();
  return room;
}

Tensor allocate_frozen(Graph& graph, const Shape& shape, DType type, const Tensor& after) {
  const bool can_follow = after && graph.buffers[after.buffer].is_frozen &&
                          graph.buffers[after.buffer].bytes == after.byte_offset() + after.bytes();
  const Tensor tensor =
      can_follow ? after.slice(after.size(), shape) : graph.add(shape, type, Lifetime::persistent);
  graph.buffers[tensor.buffer].bytes = tensor.byte_offset() + room_for(shape) * size_of(type);
  graph.buffers[tensor.buffer].is_frozen = true;
  return tensor;
}

}  // namespace

Parameters without_frozen(Parameters parameters) {
  std::erase_if(parameters, [](const Parameter& parameter) { return parameter.is_frozen; });
  return parameters;
}

Parameters only_trainable(Parameters parameters) {
  std::erase_if(parameters, [](const Parameter& parameter) { return !parameter.is_trainable(); });
  return parameters;
}

Parameters without_base(Parameters parameters) {
  std::erase_if(parameters, [](const Parameter& parameter) { return parameter.is_base; });
  return parameters;
}

std::int64_t count_values(const Parameters& parameters) {
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.shape.size();
  return count;
}

std::int64_t count_trainable(const Parameters& parameters) {
  return count_values(only_trainable(parameters));
}

bool has_name_prefix(const std::string& name, const std::string& prefix) {
  return name == prefix || name.starts_with(prefix + ".");
}

ParameterStore::ParameterStore(Graph& graph, DType compute_type, std::vector<std::string> frozen_prefixes,
                               bool freezes_all)
    : compute_type(compute_type), frozen_prefixes_(std::move(frozen_prefixes)), freezes_all_(freezes_all) {
  static_cast<FlatBuffers&>(*this) = add_flat_buffers(graph, Lifetime::persistent);
  running_statistics = graph.add(flat_shape(parameter_alignment), DType::f32, Lifetime::persistent);
  batch_statistics = graph.add(running_statistics.shape, DType::f32, Lifetime::persistent);
}

const Parameter& ParameterStore::declare(Graph& graph, Parameter parameter, DType type, const Tensor& after) {
  const auto [entry, is_new] = index_by_name_.try_emplace(parameter.name, parameters.size());
  if (is_new) {
    parameter.is_frozen = parameter.is_base || is_frozen(parameter.name);
    if (!parameter.is_frozen) allocate_in_flat_buffers(graph, parameter, after);
    parameters.push_back(std::move(parameter));
  }
  Parameter& declared = parameters[entry->second];
  declared.is_read_in_f32 |= type == DType::f32;
  Tensor& copy = type == DType::f32 ? declared.value : declared.half;
  if (!copy) copy = allocate_frozen(graph, declared.shape, type, after);
  return declared;
}

FlatBuffers ParameterStore::add_flat_buffers(Graph& graph, Lifetime lifetime) const {
  const auto add = [&](DType type) { return graph.add(flat_shape(0), type, lifetime); };
  return {add(DType::f32), add(DType::f32), compute_type != DType::f32 ? add(compute_type) : Tensor{}};
}

FlatBuffers& ParameterStore::buffers_for(Graph& graph, const Parameter& parameter, const Tensor& after) {
  if (graph.is_paged(after)) return pages.back();
  if (!pages_weights || parameter.shape.size() < min_size_to_page) return *this;
  return pages.emplace_back(add_flat_buffers(graph, Lifetime::paged));
}

void ParameterStore::allocate_in_flat_buffers(Graph& graph, Parameter& parameter, const Tensor& after) {
  if (parameter.is_statistic()) {
    parameter.value = extend(graph, running_statistics, parameter.shape);
    parameter.gradient = extend(graph, batch_statistics, parameter.shape);
    return;
  }
  FlatBuffers& flat = buffers_for(graph, parameter, after);
  parameter.value = extend(graph, flat.weights, parameter.shape);
  parameter.gradient = extend(graph, flat.gradients, parameter.shape);
  if (half_weights) parameter.half = extend(graph, flat.half_weights, parameter.shape);
}

void ParameterStore::sort_by_prefix(const std::vector<std::string>& prefixes) {
  const auto place = [&](const Parameter& parameter) {
    return std::ranges::find_if(prefixes, std::bind_front(has_name_prefix, parameter.name)) -
           prefixes.begin();
  };
  const auto is_listed = [&](const Parameter& parameter) { return place(parameter) < std::ssize(prefixes); };
  const auto first =
      parameters.begin() + std::ptrdiff_t(index_by_name_.lower_bound(prefixes.front())->second);
  const auto begin = std::find_if_not(std::reverse_iterator(first), parameters.rend(), is_listed).base();
  const auto end = std::find_if_not(first, parameters.end(), is_listed);
  std::ranges::stable_sort(begin, end, {}, place);
  for (auto parameter = begin; parameter != end; ++parameter)
    index_by_name_[parameter->name] = parameter - parameters.begin();
}

void ParameterStore::lengthen_to_divide_by(Graph& graph, int parts) {
  const auto lengthen = [&](FlatBuffers& buffers) {
    for (Tensor* flat : {&buffers.weights, &buffers.gradients, &buffers.half_weights}) {
      if (!*flat) continue;
      flat->shape.n = round_up(std::max(flat->shape.n, 1), parts);
      graph.buffers[flat->buffer].bytes = flat->bytes();
    }
  };
  lengthen(*this);
  std::ranges::for_each(pages, lengthen);
}

std::int64_t ParameterStore::length() const {
  std::int64_t length = weights.size();
  for (const FlatBuffers& page : pages) length += page.weights.size();
  return length;
}

std::vector<Tensor> ParameterStore::all_gradients() const {
  std::vector all{gradients};
  for (const FlatBuffers& page : pages) all.push_back(page.gradients);
  return all;
}

bool ParameterStore::is_frozen(const std::string& name) const {
  const auto is_listed = [&](const std::string& full_name) {
    return std::ranges::any_of(frozen_prefixes_,
                               [&](const std::string& prefix) { return has_name_prefix(full_name, prefix); });
  };
  if (freezes_all_) return true;
  if (!name.ends_with(".running_mean") && !name.ends_with(".running_var")) return is_listed(name);
  // Freezing a batch norm's running mean or its running variance freezes both.
  const std::string stem = name.substr(0, name.rfind('_'));
  return is_listed(stem + "_mean") || is_listed(stem + "_var");
}

}  // namespace gputrain::nn
