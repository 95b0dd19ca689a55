#include "runtime/run/checkpoint.hpp"

#include <fmt/format.h>

#include "runtime/run/load_weights.hpp"
#include "runtime/run/recipe.hpp"

namespace gputrain {
namespace {

// Version 1 also stored moments for statistics and frozen weights. They are zeros, and reading ignores them.
constexpr int checkpoint_version = 2;

// The names of a checkpoint's further tensors start with one of these.
const std::string first_moment_prefix = "first_moment/";
const std::string second_moment_prefix = "second_moment/";
const std::string best_weights_prefix = "best/";
const std::string unaveraged_prefix = "unaveraged/";

std::shared_ptr<const InputFile> open_checkpoint(const fs::path& path, bool verifies) {
  auto file = std::make_shared<InputFile>(path, "the checkpoint");
  if (verifies && !matches_its_checksum(*file)) throw DamagedCheckpoint("its checksum does not match");
  return file;
}

// If the best weights are the current ones, they are not stored a second time.
bool stores_best_weights(const TrainerState& state) { return state.best && state.best->step != state.step; }

}  // namespace

GPUTRAIN_JSON_FIELDS(nn::OptimizerState, updates, loss_scale, steps_since_overflow)

void stage_checkpoint(const fs::path& file, const SavedModel& model, const Properties& data,
                      const Checkpoint& checkpoint) {
  const TrainerState& trainer_state = checkpoint.trainer_state;

  const nn::Snapshot& snapshot = checkpoint.snapshot;
  TensorFileContents contents = weights_file_contents(model, std::cref(snapshot.weights), trainer_state.step);
  for (const nn::Parameter& parameter : without_base(model.parameters)) {
    const auto add = [&](const std::string& prefix, const nn::ValueSource& source) {
      if (source) add_tensor(contents, prefix + parameter.name, parameter, std::cref(source));
    };
    if (stores_best_weights(trainer_state)) add(best_weights_prefix, checkpoint.best_weights);
    if (!parameter.is_frozen) add(unaveraged_prefix, snapshot.unaveraged);
    if (!parameter.is_trainable()) continue;
    add(first_moment_prefix, snapshot.first_moments);
    add(second_moment_prefix, snapshot.second_moments);
  }

  Json state{{"version", checkpoint_version},
             {"total_steps", timeline_of(model.settings, model.data.layout).total_steps},
             {"data", data},
             {"config", model.settings.resolved_yaml}};
  state.update(trainer_state);
  state.update(snapshot.optimizer);
  contents.metadata["gputrain_checkpoint"] = json_text(state);
  stage_with_checksum(file, std::move(contents));
}

Properties peek_data_properties(const fs::path& file) try {
  return parse_json(open_safetensors(file).metadata["gputrain_checkpoint"]).value_or(Json()).at("data");
} catch (const std::exception&) {
  return {};
}

CheckpointFile::CheckpointFile(const fs::path& file, bool verifies) : file_(open_checkpoint(file, verifies)) {
  try {
    const Json state = parse_json(file_.metadata["gputrain_checkpoint"]).value_or(Json());
    if (const int version = state.at("version"); version > checkpoint_version)
      throw InputError(
          fmt::format("it has format {}, and this gputrain reads up to {}; use the newer one that wrote it",
                      version, checkpoint_version));
    const std::optional<Preprocessing> preprocessing = stored_preprocessing(file_);
    header_ = {state.get<TrainerState>(), state.at("config"), state.at("data"), state.at("total_steps"),
               preprocessing.value_or(Preprocessing{})};
    state.get_to(optimizer_);
    if (preprocessing && state.at("step") >= 0) return;
  } catch (const Json::exception&) {
    // The error below covers this case too.
  }
  throw InputError("it does not describe a run");
}

Checkpoint CheckpointFile::contents(const nn::Parameters& parameters) const {
  const auto values_of = [&](const nn::Parameters& wanted, const std::string& prefix) {
    for (const nn::Parameter& parameter : without_base(wanted)) {
      const auto stored = file_.tensors.find(prefix + parameter.name);
      if (stored == file_.tensors.end() || stored->second.shape != parameter.torch_shape)
        throw InputError(
            fmt::format("the checkpoint has no {}{} that fits the model", prefix, parameter.name));
    }
    return values_in(file_, prefix);
  };
  const nn::Parameters trainable = only_trainable(parameters);
  // An optimizer may have fewer than two moments, and no moving average.
  const auto if_stored = [&](const nn::Parameters& wanted, const std::string& prefix) {
    const bool has_any = std::ranges::any_of(
        file_.tensors, [&](const auto& tensor) { return tensor.first.starts_with(prefix); });
    return has_any ? values_of(wanted, prefix) : nullptr;
  };
  const TrainerState& state = header_.trainer_state;
  return {
      state,
      {state.step, optimizer_, values_of(parameters, ""), if_stored(trainable, first_moment_prefix),
       if_stored(trainable, second_moment_prefix), if_stored(without_frozen(parameters), unaveraged_prefix)},
      state.best ? values_of(parameters, stores_best_weights(state) ? best_weights_prefix : "") : nullptr,
      batch_counts_in(file_, state.step),
      base_named_in(file_)};
}

}  // namespace gputrain
