#include "runtime/run/load_weights.hpp"

#include <set>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/formats/tensor_scan.hpp"
#include "runtime/hub/tensor_names.hpp"

namespace gputrain {

nn::ValueSource values_in(const TensorFile& file, const std::string& prefix) {
  return [file = std::make_shared<TensorFile>(file), prefix](const nn::Parameter& parameter,
                                                             std::int64_t first, std::span<float> values) {
    file->tensors.at(prefix + parameter.name).read(first, values);
    from_torch_order(parameter, values);
  };
}

void check_shapes_match(TensorFile file, const nn::Parameters& parameters, const Settings& settings) {
  use_canonical_names(file, parameters);
  std::vector<std::string> problems;
  std::set<std::string> wanted;
  for (const nn::Parameter& parameter : parameters) {
    const auto stored = file.tensors.find(parameter.name);
    if (stored == file.tensors.end())
      problems.push_back(parameter.name + " is missing from the file");
    else if (stored->second.shape != parameter.torch_shape)
      problems.push_back(fmt::format("{} is {} in the file and {} in the model", parameter.name,
                                     nn::format_dims(stored->second.shape),
                                     nn::format_dims(parameter.torch_shape)));
    wanted.insert(parameter.name);
  }
  std::vector<std::string> others;
  for (const auto& [name, tensor] : file.tensors) {
    // A checkpoint's further tensors, such as the optimizer's moments, have a slash in their names.
    const bool is_checkpoint_state =
        file.metadata.contains("gputrain") && name.find('/') != std::string::npos;
    if (!is_checkpoint_state && !wanted.contains(name)) others.push_back(printable(name));
  }
  if (problems.empty() && others.empty()) return;
  // The file's own names come first, where a long list of missing ones cannot crowd them out.
  if (!others.empty())
    problems.insert(problems.begin(), fmt::format("{} {} not in the model", listed_briefly(others, 7),
                                                  others.size() == 1 ? "is" : "are"));
  const bool has_own_head = others == Keys{"lm_head.weight"};
  settings.refuse(
      "model.weights",
      fmt::format("does not fit the model\n{}\n{}", first_lines(problems),
                  has_own_head ? "set model.options.tie_word_embeddings to false"
                               : "use the model and the classes that these weights were trained with"));
}

nn::ValueSource matching_weights(TensorFile file, const nn::Parameters& parameters,
                                 const Settings& settings) {
  check_shapes_match(file, parameters, settings);
  use_canonical_names(file, parameters);
  const std::vector<TensorScan> scans = scan_tensors(transformed(
      parameters, [&](const nn::Parameter& parameter) { return file.tensors.at(parameter.name); }));
  std::vector<std::string> problems;
  for (std::size_t i = 0; i < scans.size(); ++i) {
    if (!scans[i].is_finite) problems.push_back(parameters[i].name + " holds values that are not finite");
  }
  if (!problems.empty())
    settings.refuse("model.weights",
                    "is damaged\n" + first_lines(problems) + "\nuse other weights, or copy these again");
  return values_in(file);
}

BatchCounts batch_counts_in(const TensorFile& file, std::int64_t step) {
  BatchCounts counts{step};
  for (const auto& counter : file.counters) counts.by_name[counter.first] = file.read_counter(counter.first);
  return counts;
}

std::string weights_fingerprint(const nn::Parameters& parameters, const nn::ValueSource& weights) {
  Checksum checksum;
  for (const nn::Parameter& parameter : parameters) {
    for_each_block(parameter, weights, [&](std::int64_t /*first*/, std::span<const float> values) {
      checksum.add(std::as_bytes(values));
    });
  }
  return checksum.text();
}

}  // namespace gputrain
