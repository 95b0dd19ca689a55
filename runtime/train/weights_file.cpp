#include "runtime/train/weights_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runtime/support/json.hpp"
#include "runtime/support/text.hpp"

namespace gputrain {
namespace {

constexpr int format_version = 1;

Json shape_json(const nn::Shape& shape) {
  return shape.is_spatial() ? Json{shape.c, shape.h, shape.w} : Json::array({shape.c});
}
Json moments_json(const Moments& moments) { return {{"mean", moments.mean}, {"std", moments.std}}; }

}  // namespace

void add_tensors(TensorFile& file, const std::string& prefix, const nn::Parameters& parameters,
                 std::span<const float> flat) {
  for (const nn::Parameter& parameter : parameters.tensors)
    file.tensors[prefix + parameter.name] = {parameter.torch_shape, to_torch_layout(parameter, flat)};
}

TensorFile weights_file(const SavedModel& model, std::span<const float> flat, std::int64_t step) {
  TensorFile contents;
  add_tensors(contents, "", model.parameters, flat);
  for (const nn::Parameter& parameter : model.parameters.tensors) {
    if (parameter.role != nn::Role::running_mean) continue;
    contents.counters[parameter.name.substr(0, parameter.name.rfind('.')) + ".num_batches_tracked"] = step;
  }
  const nn::DataLayout& layout = model.data.layout;
  const Json description{{"version", format_version},
                         {"step", step},
                         {"model", model.settings.model.yaml},
                         {"loss", model.settings.train.loss_name},
                         {"input_shape", shape_json(layout.input)},
                         {"output_shape", shape_json(layout.output)},
                         {"inputs_are_bytes", layout.input_type == nn::DType::u8},
                         {"normalize", moments_json(model.data.input_moments)},
                         {"normalize_targets", moments_json(model.data.target_moments)}};
  contents.metadata = {{"format", "pt"}, {"gputrain", json_text(description)}};
  return contents;
}

std::optional<Scaling> stored_scaling(const TensorFile& file) {
  if (!file.metadata.contains("gputrain")) return std::nullopt;
  const auto moments = [](const Json& stored) { return Moments{stored.at("mean"), stored.at("std")}; };
  const auto is_sound = [](const Moments& m) {
    return !m.mean.empty() && m.mean.size() == m.std.size() && std::ranges::min(m.std) > 0;
  };
  try {
    const Json stored = parse_json(file.metadata.at("gputrain")).value_or(Json());
    Scaling scaling{moments(stored.at("normalize")), moments(stored.at("normalize_targets")),
                    stored.at("inputs_are_bytes")};
    if (is_sound(scaling.inputs) && is_sound(scaling.targets)) return scaling;
  } catch (const Json::exception&) {
    // reported below
  }
  throw InputError("the description stored in model.weights is damaged\ncopy the file again");
}

std::vector<float> matching_weights(const TensorFile& file, const nn::Parameters& parameters,
                                    const Settings& settings) {
  std::vector<float> flat(parameters.size);
  std::vector<std::string> problems;
  for (const nn::Parameter& parameter : parameters.tensors) {
    const auto stored = file.tensors.find(parameter.name);
    if (stored == file.tensors.end()) {
      problems.push_back(parameter.name + " is missing from the file");
    } else if (stored->second.shape != parameter.torch_shape) {
      problems.push_back(fmt::format("{} is [{}] in the file and [{}] in the model", parameter.name,
                                     fmt::join(stored->second.shape, ", "),
                                     fmt::join(parameter.torch_shape, ", ")));
    } else if (!std::ranges::all_of(stored->second.values,
                                    [](float value) { return std::isfinite(value); })) {
      problems.push_back(parameter.name + " holds values that are not finite");
    } else {
      from_torch_layout(parameter, stored->second.values, flat);
    }
  }
  for (const auto& stored : file.tensors) {
    const bool is_of_a_checkpoint =
        file.metadata.contains("gputrain") && stored.first.find('/') != std::string::npos;
    if (!is_of_a_checkpoint &&
        std::ranges::count(parameters.tensors, stored.first, &nn::Parameter::name) == 0)
      problems.push_back(printable(stored.first) + " is not in the model");
  }
  if (problems.empty()) return flat;
  settings.refuse(
      "model.weights",
      fmt::format(
          "does not fit the model\n{}\nuse the model and the classes that these weights were trained with",
          first_lines(problems)));
}

}  // namespace gputrain
