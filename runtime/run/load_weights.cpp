#include "runtime/run/load_weights.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

// Says why the file cannot supply the parameter. Returns nothing if it can.
std::optional<std::string> find_mismatch(const TensorFile& file, const nn::Parameter& parameter) {
  const auto stored = file.tensors.find(parameter.name);
  if (stored == file.tensors.end()) return parameter.name + " is missing from the file";
  if (stored->second.shape != parameter.torch_shape) {
    return fmt::format("{} is {} in the file and {} in the model", parameter.name,
                       nn::format_dims(stored->second.shape), nn::format_dims(parameter.torch_shape));
  }
  bool is_finite = true;
  const auto read_as_stored = [&](const nn::Parameter& /*same*/, std::int64_t first,
                                  std::span<float> values) { file.read(stored->second, first, values); };
  for_each_block(parameter, read_as_stored, [&](std::int64_t /*first*/, std::span<const float> values) {
    is_finite &= std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  });
  return is_finite ? std::nullopt : std::optional(parameter.name + " holds values that are not finite");
}

bool differs_only_in_outputs(const nn::Dims& a, const nn::Dims& b) {
  return a != b && a.size() == b.size() && std::equal(a.begin() + 1, a.end(), b.begin() + 1);
}

}  // namespace

nn::ValueSource values_in(const TensorFile& file, const std::string& prefix) {
  return [file = std::make_shared<TensorFile>(file), prefix](const nn::Parameter& parameter,
                                                             std::int64_t first, std::span<float> values) {
    std::vector<float> torch_values(values.size());
    file->read(file->tensors.at(prefix + parameter.name), first, torch_values);
    from_torch_order(parameter, torch_values, values);
  };
}

nn::ValueSource matching_weights(const TensorFile& file, const nn::Parameters& parameters,
                                 const Settings& settings) {
  std::vector<std::string> problems;
  for (const nn::Parameter& parameter : parameters) {
    if (const auto mismatch = find_mismatch(file, parameter)) problems.push_back(*mismatch);
  }
  for (const auto& [name, tensor] : file.tensors) {
    // A checkpoint's further tensors, such as the optimizer's moments, have a slash in their names.
    const bool is_checkpoint_state =
        file.metadata.contains("gputrain") && name.find('/') != std::string::npos;
    if (!is_checkpoint_state && std::ranges::count(parameters, name, &nn::Parameter::name) == 0)
      problems.push_back(printable(name) + " is not in the model");
  }
  if (problems.empty()) return values_in(file);
  settings.refuse(
      "model.weights",
      fmt::format(
          "does not fit the model\n{}\nuse the model and the classes that these weights were trained with",
          first_lines(problems)));
}

StartingWeights starting_weights(TensorFile file, const nn::Parameters& parameters,
                                 const Settings& settings) {
  const auto head =
      std::ranges::find(parameters.rbegin(), parameters.rend(), nn::Role::weight, &nn::Parameter::role);
  const auto stored = head != parameters.rend() ? file.tensors.find(head->name) : file.tensors.end();
  if (stored == file.tensors.end() || !differs_only_in_outputs(stored->second.shape, head->torch_shape))
    return {matching_weights(file, parameters, settings)};

  const std::string layer = head->layer_name();
  const std::string note =
      fmt::format("layer {} has {} outputs in model.weights and {} here, so it starts afresh", layer,
                  stored->second.shape.front(), head->torch_shape.front());
  if (head->is_frozen)
    settings.refuse("model.freeze", fmt::format("holds the last layer, but {}\nleave it out", note));

  const auto is_in_head = [layer](const nn::Parameter& parameter) {
    return nn::has_name_prefix(parameter.name, layer);
  };
  nn::Parameters fresh;
  nn::Parameters kept;
  std::ranges::partition_copy(parameters, std::back_inserter(fresh), std::back_inserter(kept), is_in_head);
  for (const nn::Parameter& parameter : fresh) file.tensors.erase(parameter.name);
  const auto values = [is_in_head, initial = initial_values(fresh, settings.train.seed),
                       trained = matching_weights(file, kept, settings)](
                          const nn::Parameter& parameter, std::int64_t first, std::span<float> block) {
    (is_in_head(parameter) ? initial : trained)(parameter, first, block);
  };
  return {values, note};
}

std::optional<Scaling> scaling_of(const TensorFile& file, const Settings& settings) {
  if (file.metadata.contains("gputrain")) return stored_scaling(file);
  const auto has = [&](const char* name, std::size_t axis, std::int64_t length) {
    const auto found = file.tensors.find(name);
    return found != file.tensors.end() && found->second.shape.size() > axis &&
           found->second.shape[axis] == length;
  };
  const bool is_for_imagenet = has("conv1.weight", 1, 3) &&
                               (has("fc.weight", 0, 1000) || settings.data.format == DataSettings::images);
  return is_for_imagenet ? std::optional(Scaling{imagenet_moments(), {}, true}) : std::nullopt;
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
