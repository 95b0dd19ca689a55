#include <gputrain/predictor.hpp>

#include "runtime/commands/inference/inference.hpp"
#include "runtime/data/host_data.hpp"
#include "runtime/embed/input_converter.hpp"
#include "runtime/run/recipe.hpp"

namespace gputrain {
namespace {

DataDescription data_for(const StoredModel& model) {
  const Scaling& scaling = model.scaling;
  return {.layout = {.input = model.input,
                     .target = model.output,
                     .output = model.output,
                     .input_type = scaling.inputs_are_bytes ? nn::DType::u8 : nn::DType::f32,
                     .target_type = nn::DType::f32,
                     .mode = nn::DataMode::hosted},
          .input_moments = scaling.inputs,
          .target_moments = scaling.has_scaled_targets ? scaling.targets : Moments::none(model.output.c),
          .encoding = scaling.encoding};
}

}  // namespace

struct Predictor::State {
  State(const StoredModel& model, const std::string& device_name)
      : settings(read_settings(inference_config(model).set("data", "{format: host}"))),
        data(data_for(model)),
        device(settings.config, device_name) {
    weights = device.run([&] {
      return matching_weights(model.tensors, build_step_graph(recipe_for(1)).model.parameters, settings);
    });
    device.give_up_claim();  // or it would keep its own host from training there
    device.open(alone, {1}, device.task().core_count);
  }

  nn::Recipe recipe_for(int rows) const {
    return {.layers = settings.model.layers,
            .data = data.layout,
            .batch_size = rows,
            .batch_slice = {0, rows},
            .trains = false};
  }

  // A step has one size. Each is built on first use, and a power of 4 keeps both them and the padding few.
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
  std::vector<float> weights;
  std::map<int, nn::HostedTrainer*> by_rows;
};

Predictor::Predictor(const fs::path& model, const std::string& device)
    : state_(std::make_unique<State>(read_model_file(weights_of_run(model)), device)) {}
Predictor::Predictor(Predictor&& other) noexcept = default;
Predictor& Predictor::operator=(Predictor&& other) noexcept = default;
Predictor::~Predictor() = default;

Shape Predictor::input_shape() const { return sides_of(state_->data.layout.input); }
Shape Predictor::output_shape() const { return sides_of(state_->data.layout.output); }
const std::vector<std::string>& Predictor::class_names() const { return state_->data.encoding.class_names; }

Tensor::Type Predictor::input_type() const {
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
