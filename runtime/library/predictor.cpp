// Implements Predictor, which runs a stored model inside the host program.
#include <gputrain/predictor.hpp>

#include "runtime/base/memory.hpp"
#include "runtime/commands/inference/inference.hpp"
#include "runtime/library/input_converter.hpp"
#include "runtime/plugins/plugins.hpp"
#include "runtime/run/memory_plan.hpp"

namespace gputrain {
namespace {

DataDescription data_for(const StoredModel& model) {
  return {.layout = model.layout,
          .input_normalization = model.inputs,
          .target_normalization =
              model.has_scaled_targets ? model.targets : Normalization::none(model.layout.target.c),
          .schema = model.schema};
}

Settings settings_for(const StoredModel& model, const std::vector<fs::path>& plugins,
                      const std::string& precision) {
  return settings_without_data(model, [&](Config config) {
    if (!precision.empty()) config.set_text("train.precision", precision, "the precision");
    return with_plugins(config, plugins);
  });
}

}  // namespace

struct Predictor::State {
  static constexpr int growth = 4;  // Each trainer has this many times the rows of the one before it.

  State(const StoredModel& model, const std::string& device_name, const std::vector<fs::path>& plugins,
        const std::string& precision)
      : settings(settings_for(model, plugins, precision)),
        data(data_for(model)),
        device(settings.config, device_name, usual_precision(model, settings)) {
    const nn::Parameters parameters = trace_model(settings, data.layout).parameters;
    device.run([&] {
      weights = stored_weights(model.tensors, parameters, settings);
      const InferenceFit fit = fit_inference(settings, data, device.precision(), device.plan());
      most_rows = fit.rows;
      settings.train.savings = {.offload = fit.offloads};
      int sizes = 1;
      for (int rows = 1; rows < most_rows; rows *= growth) ++sizes;
      has_room_for_all_sizes =
          !fit.offloads &&
          fit_inference(settings, data, device.precision(), device.plan(), most_rows, sizes).rows ==
              most_rows;
    });
    device.give_up_claim();  // A claim would keep the host program from training on this GPU.
    device.open(alone, {1}, device.task().core_count);
    // The file may change before a later trainer needs it. A model that is too large to copy, or that only
    // takes one row, therefore gets a single trainer now.
    device.run([&] {
      if (most_rows > 1 && sizeof(float) * count_values(parameters) <= available_memory() / 4) {
        weights = nn::HostValues(parameters, weights);
        return;
      }
      has_room_for_all_sizes = false;
      trainer_for(most_rows);
      weights = nullptr;
    });
  }

  nn::Recipe recipe_for(int rows) const {
    nn::Recipe recipe = make_recipe(settings, data, device.precision(), std::array{rows}, 0);
    recipe.batch_size = rows;
    recipe.trains = false;
    return recipe;
  }

  // A trainer has a fixed number of rows, and is built on first use. Rounding the rows up keeps the trainers
  // few. Each has its own weights, so a large model keeps only its largest.
  nn::HostedTrainer& trainer_for(std::int64_t wanted) {
    int rows = 1;
    while (rows < std::min<std::int64_t>(wanted, most_rows)) rows = std::min(growth * rows, most_rows);
    if (!has_room_for_all_sizes && !by_rows.empty()) {
      if (by_rows.begin()->first >= rows) return *by_rows.begin()->second;
      by_rows.clear();
      device.remove_trainers();
    }
    if (!by_rows.contains(rows)) {
      nn::HostedTrainer& added = device.add_trainer(recipe_for(rows), data);
      added.set_weights(weights, device.task().core_count);
      by_rows[rows] = &added;
    }
    return *by_rows[rows];
  }

  Settings settings;
  DataDescription data;
  Group alone{0, 1, {}};
  HostDevice device;
  nn::ValueSource weights;
  int most_rows = 1;
  bool has_room_for_all_sizes = true;
  std::map<int, nn::HostedTrainer*> by_rows;
};

Predictor::Predictor(const fs::path& model, const std::string& device) : Predictor(model, device, {}) {}
Predictor::Predictor(const fs::path& model, const std::string& device, const std::vector<fs::path>& plugins)
    : Predictor(model, device, plugins, "") {}
Predictor::Predictor(const fs::path& model, const std::string& device, const std::vector<fs::path>& plugins,
                     const std::string& precision)
    : state_(std::make_unique<State>(read_model_file(model), device, plugins, precision)) {}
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
