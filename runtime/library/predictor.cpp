// Implements Predictor, which runs a stored model inside the host program.
#include <gputrain/predictor.hpp>

#include "runtime/commands/inference/inference.hpp"
#include "runtime/library/input_converter.hpp"
#include "runtime/plugins/plugins.hpp"
#include "runtime/run/recipe.hpp"

namespace gputrain {
namespace {

DataDescription data_for(const StoredModel& model) {
  return {.layout = model.layout,
          .input_normalization = model.inputs,
          .target_normalization =
              model.has_scaled_targets ? model.targets : Normalization::none(model.layout.target.c),
          .schema = model.schema};
}

}  // namespace

struct Predictor::State {
  State(const StoredModel& model, const std::string& device_name, const std::vector<fs::path>& plugins)
      : settings(read_settings(with_plugins(config_without_data(model), plugins))),
        data(data_for(model)),
        device(settings.config, device_name) {
    weights = device.run([&] {
      const nn::Parameters parameters = trace_model(settings, data.layout).parameters;
      return nn::HostValues(parameters, stored_weights(model.tensors, parameters, settings));
    });
    device.give_up_claim();  // A claim would keep the host program from training on this GPU.
    device.open(alone, {1}, device.task().core_count);
  }

  nn::Recipe recipe_for(int rows) const {
    return {.model = settings.model.network,
            .data = data.layout,
            .batch_size = rows,
            .batch_slice = {0, rows},
            .trains = false};
  }

  // A trainer has a fixed number of rows, and is built on first use. Rounding up to a power of 4 needs few
  // trainers and wastes few rows.
  nn::HostedTrainer& trainer_for(std::int64_t wanted) {
    int rows = 1;
    while (rows < wanted && 4 * rows <= most_rows_to_infer(data.layout)) rows *= 4;
    nn::HostedTrainer*& trainer = by_rows[rows];
    if (trainer == nullptr) {
      nn::HostedTrainer& added = device.add_trainer(recipe_for(rows), data);
      added.set_weights(weights);
      trainer = &added;
    }
    return *trainer;
  }

  Settings settings;
  DataDescription data;
  Group alone{0, 1, {}};
  HostDevice device;
  nn::HostValues weights;  // These are copied, since the file may change before a trainer needs them.
  std::map<int, nn::HostedTrainer*> by_rows;
};

Predictor::Predictor(const fs::path& model, const std::string& device) : Predictor(model, device, {}) {}
Predictor::Predictor(const fs::path& model, const std::string& device, const std::vector<fs::path>& plugins)
    : state_(std::make_unique<State>(read_model_file(model), device, plugins)) {}
Predictor::Predictor(Predictor&& other) noexcept = default;
Predictor& Predictor::operator=(Predictor&& other) noexcept = default;
Predictor::~Predictor() = default;

Shape Predictor::input_shape() const { return state_->data.layout.input_dims(); }
Shape Predictor::output_shape() const { return state_->data.layout.output_dims(); }
const std::vector<std::string>& Predictor::class_names() const { return state_->data.schema.class_names; }

Tensor::Type Predictor::input_type() const {
  if (state_->data.layout.has_tokens()) return Tensor::int32;
  return state_->data.layout.input_type == nn::DType::u8 ? Tensor::uint8 : Tensor::float32;
}

void Predictor::run(const Tensor& inputs, const Tensor& outputs) {
  state_->device.run([&] {
    InputConverter(state_->device, state_->data.layout)
        .infer(inputs, outputs,
               [&](std::int64_t rows) -> nn::HostedTrainer& { return state_->trainer_for(rows); });
  });
}

}  // namespace gputrain
