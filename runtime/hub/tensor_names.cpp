#include "runtime/hub/tensor_names.hpp"

#include <algorithm>

#include "nn/models/builtin.hpp"

namespace gputrain {
namespace {

using Tensors = std::map<std::string, StoredTensor>;
using Names = std::set<std::string>;

Names names_of(const nn::Parameters& parameters) {
  Names names;
  for (const nn::Parameter& parameter : parameters) names.insert(parameter.name);
  return names;
}

// Picks the prefix whose removal matches the most tensor names.
std::string find_wrapper_prefix(const Tensors& tensors, const Names& wanted) {
  std::map<std::string, std::size_t> matches{{"", 0}};
  for (const auto& entry : tensors) {
    const std::string& name = entry.first;
    for (std::size_t start = 0; start < name.size();
         start = std::min(name.find('.', start), name.size()) + 1) {
      if (wanted.contains(name.substr(start))) ++matches[name.substr(0, start)];
    }
  }
  const auto& [prefix, count] =
      *std::ranges::max_element(matches, {}, [](const auto& entry) { return entry.second; });
  // A prefix that matches only a small part of the file names one of the model's blocks, and not a wrapper.
  return 2 * count > tensors.size() ? prefix : "";
}

bool start_alike(const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape || a.shape.size() != 2) return false;
  std::vector<float> first(std::min<std::int64_t>(a.shape[0] * a.shape[1], 1 << 16));
  std::vector<float> second(first.size());
  a.read(0, first);
  b.read(0, second);
  return first == second;
}

// A file may hold a tied table under either of its names, or under both.
void merge_tied_head(Tensors& tensors, const Names& wanted, const Names& embeddings) {
  const auto head = tensors.find("lm_head.weight");
  if (head == tensors.end() || wanted.contains(head->first)) return;
  for (const std::string& table : embeddings) {
    if (wanted.contains(table) &&
        start_alike(tensors.insert({table, head->second}).first->second, head->second)) {
      tensors.erase(head);
      return;
    }
  }
}

}  // namespace

std::string drop_wrapper_prefix(TensorFile& file, const nn::Parameters& parameters) {
  std::string prefix = find_wrapper_prefix(file.tensors, names_of(parameters));
  for (Tensors* tensors : {&file.tensors, &file.counters}) {
    Tensors renamed;
    for (const auto& [name, tensor] : *tensors) {
      if (name.starts_with(prefix)) renamed[name.substr(prefix.size())] = tensor;
    }
    *tensors = std::move(renamed);
  }
  return prefix;
}

void use_canonical_names(TensorFile& file, const nn::Parameters& parameters) {
  const Names wanted = names_of(parameters);
  // A file may come from any family, so the names that each of them may have are tried.
  Names body_prefixes, embeddings, unused, unused_prefixes;
  nn::HubFormat::NameMap wrapped_prefixes;
  for (const std::string& model : nn::model_table().names()) {
    const nn::HubFormat& hub = nn::model_table().at(model).hub;
    body_prefixes.insert(hub.body_prefix);
    embeddings.insert(hub.embedding);
    unused.insert(hub.unused_tensors.begin(), hub.unused_tensors.end());
    unused_prefixes.insert(hub.unused_prefixes.begin(), hub.unused_prefixes.end());
    wrapped_prefixes.insert(hub.wrapped_prefixes.begin(), hub.wrapped_prefixes.end());
  }
  Tensors renamed;
  for (const auto& [stored_name, tensor] : file.tensors) {
    std::string name = stored_name;
    for (const auto& [theirs, ours] : wrapped_prefixes) {
      if (name.starts_with(theirs)) name.replace(0, theirs.size(), ours);
    }
    for (const std::string& prefix : body_prefixes) {
      if (!wanted.contains(name) && wanted.contains(prefix + name) && !file.tensors.contains(prefix + name))
        name.insert(0, prefix);
    }
    const auto ends_name = [&](const std::string& end) { return name.ends_with(end); };
    const auto starts_name = [&](const std::string& start) { return name.starts_with(start); };
    if (wanted.contains(name) ||
        (std::ranges::none_of(unused, ends_name) && std::ranges::none_of(unused_prefixes, starts_name)))
      renamed[name] = tensor;
  }
  merge_tied_head(renamed, wanted, embeddings);
  file.tensors = std::move(renamed);
}

bool seems_trained_on_imagenet(const TensorFile& file, bool is_for_photos) {
  const auto has = [&](const std::string& name, std::size_t axis, std::int64_t length) {
    return std::ranges::any_of(file.tensors, [&](const auto& tensor) {
      const nn::Dims& shape = tensor.second.shape;
      return ("." + tensor.first).ends_with("." + name) && shape.size() > axis && shape[axis] == length;
    });
  };
  // These are the first and the last layers of the published families.
  const bool takes_rgb = has("conv1.weight", 1, 3) || has("conv_stem.weight", 1, 3) ||
                         has("stem.0.weight", 1, 3) || has("embedder.convolution.weight", 1, 3);
  const bool has_imagenet_head =
      has("fc.weight", 0, 1000) || has("classifier.weight", 0, 1000) || has("classifier.1.weight", 0, 1000);
  return takes_rgb && (has_imagenet_head || is_for_photos);
}

}  // namespace gputrain
