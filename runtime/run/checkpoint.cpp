#include "runtime/run/checkpoint.hpp"

#include "runtime/base/hash.hpp"
#include "runtime/base/json.hpp"
#include "runtime/run/recipe.hpp"

namespace gputrain {
namespace {

constexpr int checkpoint_version = 1;

// The CRC-32 of the whole file as it was with this value blank. Its key sorts first, so no user's text comes
// before it.
constexpr std::string_view checksum_lead = R"({"__metadata__":{"checksum":")";
constexpr std::size_t checksum_start = sizeof(std::uint64_t) + checksum_lead.size();
constexpr std::string_view blank_checksum = "00000000";

const std::string first_moments = "first_moment/";
const std::string second_moments = "second_moment/";
const std::string best_weights = "best/";

std::string checksum_of(const std::string& bytes) {
  return fingerprint_in_parallel(std::as_bytes(std::span(bytes)));
}

void verify(std::string& bytes) {
  if (bytes.size() < checksum_start + blank_checksum.size()) throw DamagedCheckpoint("it is truncated");
  const std::string stated = bytes.substr(checksum_start, blank_checksum.size());
  blank_checksum.copy(&bytes[checksum_start], blank_checksum.size());
  if (checksum_of(bytes) != stated) throw DamagedCheckpoint("its checksum does not match");
}

Json validation_to_json(const std::optional<Validation>& validation) {
  if (!validation) return nullptr;
  return {{"step", validation->step},
          {"epoch", validation->epoch},
          {"loss", validation->loss},
          {"accuracy", or_null(validation->accuracy)},
          {"balanced_accuracy", or_null(validation->balanced_accuracy)},
          {"samples", validation->samples}};
}

std::optional<Validation> validation_from(const Json& json) {
  if (json.is_null()) return std::nullopt;
  return Validation{json.at("step"),
                    json.at("epoch"),
                    json.at("loss"),
                    optional_at<double>(json, "accuracy"),
                    optional_at<double>(json, "balanced_accuracy"),
                    json.at("samples")};
}

}  // namespace

std::string encode_checkpoint(const SavedModel& model, const Properties& data, const Checkpoint& checkpoint) {
  const TrainerState& trainer_state = checkpoint.trainer_state;
  const nn::Snapshot& snapshot = checkpoint.snapshot;
  TensorFile file = weights_file(model, snapshot.weights, trainer_state.step);
  const auto add = [&](const std::string& prefix, const std::vector<float>& flat) {
    if (!flat.empty()) add_tensors(file, prefix, model.parameters, flat);
  };
  add(first_moments, snapshot.first_moments);
  add(second_moments, snapshot.second_moments);
  if (trainer_state.best && trainer_state.best->step != trainer_state.step)
    add(best_weights, checkpoint.best_weights);
  file.metadata["checksum"] = blank_checksum;
  file.metadata["gputrain_checkpoint"] =
      json_text({{"version", checkpoint_version},
                 {"step", trainer_state.step},
                 {"total_steps", timeline_of(model.settings, model.data.layout).total_steps},
                 {"updates", snapshot.optimizer.updates},
                 {"loss_scale", snapshot.optimizer.loss_scale},
                 {"steps_since_overflow", snapshot.optimizer.steps_since_overflow},
                 {"logged_loss", trainer_state.logged_loss},
                 {"unlogged_loss", trainer_state.unlogged_loss},
                 {"unlogged_steps", trainer_state.unlogged_steps},
                 {"latest", validation_to_json(trainer_state.latest)},
                 {"best", validation_to_json(trainer_state.best)},
                 {"validations_since_best", trainer_state.validations_since_best},
                 {"data", data},
                 {"config", model.settings.resolved_yaml}});
  std::string bytes = to_safetensors(file);
  checksum_of(bytes).copy(&bytes[checksum_start], blank_checksum.size());
  return bytes;
}

CheckpointFile::CheckpointFile(std::string bytes) {
  verify(bytes);
  file_ = parse_safetensors(bytes);
  try {
    const Json state = parse_json(file_.metadata["gputrain_checkpoint"]).value_or(Json());
    if (const int version = state.at("version"); version > checkpoint_version)
      throw InputError(
          fmt::format("it has format {}, and this gputrain reads up to {}; use the newer one that wrote it",
                      version, checkpoint_version));
    const std::optional<Scaling> scaling = stored_scaling(file_);
    header_ = {{state.at("step"), state.at("logged_loss"), state.at("unlogged_loss"),
                state.at("unlogged_steps"), validation_from(state.at("latest")),
                validation_from(state.at("best")), state.at("validations_since_best")},
               state.at("config"),
               state.at("data"),
               state.at("total_steps"),
               scaling.value_or(Scaling{})};
    optimizer_ = {state.at("updates"), state.at("loss_scale"), state.at("steps_since_overflow")};
    if (scaling && header_.trainer_state.step >= 0) return;
  } catch (const Json::exception&) {
    // reported below
  }
  throw InputError("it does not describe a run");
}

CheckpointFile CheckpointFile::read(const fs::path& file) {
  return CheckpointFile(read_file(file, "the checkpoint", max_tensor_file_bytes));
}

Checkpoint CheckpointFile::contents(const nn::Parameters& parameters) const {
  const auto flat = [&](const std::string& prefix) {
    std::vector<float> values;
    if (!prefix.empty() && !file_.tensors.contains(prefix + parameters.tensors.front().name)) return values;
    values.resize(parameters.size);
    for (const nn::Parameter& parameter : parameters.tensors) {
      const auto stored = file_.tensors.find(prefix + parameter.name);
      if (stored == file_.tensors.end() || stored->second.shape != parameter.torch_shape)
        throw InputError(
            fmt::format("the checkpoint has no {}{} that fits the model", prefix, parameter.name));
      from_torch_layout(parameter, stored->second.values, values);
    }
    return values;
  };
  const TrainerState& trainer_state = header_.trainer_state;
  return {trainer_state,
          {trainer_state.step, flat(""), flat(first_moments), flat(second_moments), optimizer_},
          flat(trainer_state.best && trainer_state.best->step == trainer_state.step ? "" : best_weights)};
}

}  // namespace gputrain
