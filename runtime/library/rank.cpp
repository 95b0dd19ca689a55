// Implements Rank, which trains inside the host program on batches that the host passes in.
#include <fmt/ranges.h>
#include <gputrain/rank.hpp>

#include <cmath>

#include "runtime/base/hash.hpp"
#include "runtime/config/run_defaults.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/kinds/arrays/host_data.hpp"
#include "runtime/launch/agent.hpp"
#include "runtime/library/input_converter.hpp"
#include "runtime/library/peers.hpp"
#include "runtime/run/base_model.hpp"
#include "runtime/run/fitted_defaults.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/run/load_weights.hpp"
#include "runtime/run/memory_plan.hpp"
#include "runtime/run/resume.hpp"
#include "runtime/run/starting_weights.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {
namespace {

bool decays_to_an_end(const ScheduleSettings& schedule) {
  return schedule.kind == nn::ScheduleKind::cosine || schedule.kind == nn::ScheduleKind::linear;
}

// Returns whether the config names neither a loss nor classes, so that only the host can compute a loss.
bool leaves_loss_open(const Config& config) {
  const Settings settings = read_settings(config);
  return !settings.states("train.loss") && !settings.data.classes && !settings.data.has_tokens;
}

CheckpointFile read_checkpoint(const fs::path& file) try {
  return CheckpointFile(file);
} catch (const DamagedCheckpoint& error) {
  throw InputError(
      fmt::format("cannot resume from {}: it is no checkpoint, or {}\ngive a file of save_checkpoint; one of "
                  "save serves as model.weights",
                  file.string(), error.what()));
}

void check_length_is_known(const Settings& settings) {
  const ScheduleSettings& schedule = settings.schedule;
  if (schedule.kind == nn::ScheduleKind::plateau)
    settings.refuse(
        "schedule",
        "is plateau, which follows validations that a Rank does not make\nuse another, or gputrain::train");
  if (settings.data.samples > 0) return;
  if (schedule.warmup_epochs > 0 || !schedule.milestones.empty())
    settings.refuse("schedule", "counts in epochs, and a Rank does not know their length\nset data.samples");
  if (decays_to_an_end(schedule) && !settings.train.max_steps)
    settings.refuse("schedule",
                    "spans the run, and a Rank does not know its length\nset train.max_steps, or "
                    "data.samples and train.epochs");
}

}  // namespace

class Rank::State {
 public:
  // The ranks connect first. If one fails later in this constructor, its sockets close and the others stop
  // waiting.
  State(const Config& config, const std::string& device, const Peers& peers)
      : has_no_loss_(leaves_loss_open(config)),
        settings_(read_settings(has_no_loss_ ? Config(config).set("train.loss", "mse") : config)),
        group_(meet(peers, settings_.train.timeout_s)),
        device_(settings_.config, device) {
    const std::optional<TensorFile> file = open_starting_weights(settings_);
    describe_data(file ? preprocessing_of(*file, settings_) : std::nullopt);
    for (const char* key : {"shard_optimizer", "shard_weights"}) {
      if (by_key(settings_.train.savings).at(key))
        settings_.refuse(
            fmt::format("train.{}", key),
            "would make saving need all ranks, and a Rank saves alone\nremove it, or use gputrain::train");
    }
    const Plan plan = assign_ranks(settings_, std::array{TaskDevices{.cpu_ranks = peers.size}});
    const std::vector<int> batches = batches_of(plan);
    savings_ = agree_on_memory(plan);
    stated_settings_ = settings_;

    settings_ = fit_defaults(settings_, data_);
    const nn::Parameters parameters = check_model(settings_, data_, batches);
    const StartingWeights start = file ? starting_weights(*file, parameters, settings_, data_)
                                       : StartingWeights{initial_values(parameters, settings_.train.seed)};
    const nn::ValueSource& weights = start.values;
    batch_counts_ = start.batch_counts;
    base_ = start.base;
    Properties properties =
        without(common_settings(settings_), {"devices.", "output.", "model.weights", "model.plugins"});
    properties.insert(data_properties_.begin(), data_properties_.end());
    properties.insert(
        {{"the checksum of the starting weights", file ? weights_fingerprint(parameters, weights) : "none"},
         {"the batch's split", fmt::format("{}", batches)},
         {"the arithmetic", device_.precision() + (device_.is_gpu() ? " on a GPU" : " on the CPU")}});
    check_alike(group_, properties);

    recipe_ = make_recipe(settings_, data_, device_.precision(), batches, peers.rank);
    recipe_.savings = savings_;
    recipe_.saves_weights = true;  // The host may save from any rank.
    const int threads = threads_for(group_, device_.task());
    device_.open(group_, batches, threads);
    device_.run([&] {
      trainer_ = &device_.add_trainer(recipe_, data_);
      trainer_->set_weights(weights, threads);
    });
    await_all(group_);
  }

  const nn::Slice& rows() const { return recipe_.batch_slice; }
  std::int64_t steps() const { return trainer_->steps(); }

  double step(const Tensor& inputs, const Tensor& targets) {
    if (has_no_loss_)
      settings_.refuse(
          "train.loss",
          "is needed for targets that are not labels\nset it to mse, l1 or bce, or for probabilities to "
          "cross_entropy; for labels, write data.classes in place of data.target_shape");
    if (settings_.train.objective.targets == nn::TargetKind::classes && data_.layout.output.c == 1)
      settings_.refuse("train.loss",
                       "is cross_entropy, which needs classes\nset data.classes for labels, or train.loss to "
                       "mse, l1 or bce");
    check_schedule_goes_on();
    const float loss = device_.run([&] {
      InputConverter converter(device_, data_.layout);
      const void* x = nullptr;
      const void* y = nullptr;
      all_or_none(group_, [&] {
        x = converter.inputs(inputs, rows_in(inputs));
        y = converter.targets(targets, rows_in(inputs), data_.targets, data_.ignored);
      });
      count_rows(inputs);
      stage_ = between_steps;
      return trainer_->step(x, y, rows_in(inputs)).loss;
    });
    await_all(group_);
    if (!std::isfinite(loss)) fail_as_not_finite("loss", steps());
    return loss;
  }

  Tensor forward(const Tensor& inputs) {
    if (recipe_.passes > 1)
      settings_.refuse("train.accumulate", "must be 1 for a loss of the host's own\nremove it, or call step");
    if (const nn::Augmentation& augment = recipe_.augmentation;
        augment.mixes() || (data_.layout.output.is_spatial() && augment.moves_pixels()))
      settings_.refuse(
          "data.augment",
          "would move the output away from the targets of the host's own loss\nremove it, or call step");
    check_schedule_goes_on();
    return device_.run([&] {
      InputConverter converter(device_, data_.layout);
      const void* x = nullptr;
      all_or_none(group_, [&] { x = converter.inputs(inputs, rows_in(inputs)); });
      count_rows(inputs);
      trainer_->forward(x, own_rows_);
      stage_ = after_forward;
      Shape shape = data_.layout.output_dims();
      shape.insert(shape.begin(), own_rows_);
      if (inputs.memory == Tensor::device)
        return Tensor(trainer_->output(), shape, Tensor::device, inputs.stream);
      output_ = trainer_->read_output();
      return Tensor(std::as_const(output_).data(), shape);
    });
  }

  void backward(const Tensor& gradient) {
    check_stage(after_forward, "backward must directly follow forward");
    device_.run([&] {
      InputConverter converter(device_, data_.layout);
      const void* values = nullptr;
      all_or_none(group_, [&] { values = converter.gradient(gradient, own_rows_); });
      // The step weighs each rank's mean by its part of a whole batch.
      if (all_rows_ < recipe_.batch_size)
        values = converter.padded(gradient, rows().size(),
                                  1.0 * own_rows_ * recipe_.batch_size / all_rows_ / rows().size());
      trainer_->backward(values);
    });
    await_all(group_);
    stage_ = after_backward;
  }

  void update() {
    check_stage(after_backward, "update must directly follow backward");
    stage_ = between_steps;
    device_.run([&] { trainer_->update(); });
  }

  void evaluate(const Tensor& inputs, const Tensor& outputs) {
    device_.run([&] {
      InputConverter(device_, data_.layout)
          .infer(inputs, outputs, [&](std::int64_t /*rows*/) -> nn::HostedTrainer& {
            stage_ = between_steps;
            return *trainer_;
          });
    });
  }

  void save(const fs::path& file, bool as_checkpoint) {
    // Each rank stages under a name of its own, since several may save to the same file at once.
    const fs::path staged = fs::path(file) += fmt::format(".rank-{}", group_.rank());
    device_.run([&] {
      const SavedModel model{trainer_->parameters(), settings_, data_, batch_counts_, base_, {},
                             device_.precision()};
      const nn::Snapshot snapshot = trainer_->view();
      if (base_) keep_base(*base_, folder_for(file));
      as_checkpoint ? stage_checkpoint(staged, model, data_properties_, {{.step = steps()}, snapshot})
                    : stage_weights_file(staged, model, snapshot.weights, steps());
      commit_file(file, staged);
    });
  }

  void resume(const fs::path& file) {
    Checkpoint checkpoint;
    const nn::Snapshot& snapshot = checkpoint.snapshot;
    std::string checksum;
    Settings settings;
    all_or_none(group_, [&] {
      const CheckpointFile stored = read_checkpoint(file);
      settings = with_defaults_of_run(stated_settings_, stored.header().config);
      check_resumable({file, stored.header()}, settings, data_properties_,
                      timeline_of(settings, data_.layout));
      checkpoint = stored.contents(trainer_->parameters());
      checkpoint.snapshot.weights =
          with_base(snapshot.weights, checkpoint.base, trainer_->parameters(), settings_);
      checksum = weights_fingerprint(trainer_->parameters(), snapshot.weights);
    });
    check_alike(group_, {{"the checkpoint's step", std::to_string(snapshot.step)},
                         {"the checksum of its weights", checksum}});
    stage_ = between_steps;
    batch_counts_ = checkpoint.batch_counts;
    base_ = checkpoint.base;
    device_.run([&] {
      if (experiment_settings(settings) != experiment_settings(settings_)) rebuild_trainer(settings);
      trainer_->restore(snapshot);
    });
  }

 private:
  enum Stage { between_steps, after_forward, after_backward };

  // The step has the rate and the schedule built in, and a checkpoint may have other defaults for them.
  void rebuild_trainer(const Settings& settings) {
    settings_ = settings;
    recipe_ =
        make_recipe(settings_, data_, device_.precision(), std::vector(recipe_.ranks.batches), group_.rank());
    recipe_.savings = savings_;
    recipe_.saves_weights = true;
    device_.remove_trainers();
    trainer_ = &device_.add_trainer(recipe_, data_);
  }

  // A tensor with too many rows gets this rank's whole number, and is then refused for its shape.
  int rows_in(const Tensor& inputs) const {
    check_sound(inputs, "the inputs");
    return static_cast<int>(std::min<std::int64_t>(inputs.shape.front(), rows().size()));
  }

  void count_rows(const Tensor& inputs) {
    int all = rows_in(inputs);
    group_.sum(std::span(&all, 1));
    if (all == 0) throw InputError("the batch has no sample on any rank\nleave the step out");
    own_rows_ = rows_in(inputs);
    all_rows_ = all;
  }

  // Each rank fits the step to its own device, and all take the most that any of them needs.
  nn::Savings agree_on_memory(Plan plan) {
    Config config = settings_.config;
    // A host's own loss needs one pass, so `auto` is not the default here, even for tokens.
    if (settings_.train.accumulate_is_auto && !settings_.states("train.accumulate"))
      settings_ = read_settings(config.set("train.accumulate", "1"));
    if (device_.is_gpu()) plan.backend = "cuda";
    for (RankPlan& rank : plan.ranks) {
      rank.host_memory_mib = device_.task().host_memory_mib;
      if (device_.is_gpu()) rank.gpu = device_.task().selection.gpus.front();
    }
    TrainSettings own = fit_to_memory(settings_, data_, plan).settings.train;
    const int passes = group_.largest(own.accumulate);
    if (settings_.train.accumulate_is_auto)
      settings_ = read_settings(config.set("train.accumulate", std::to_string(passes)));
    for (const auto& [key, saving] : saving_keys)
      own.savings.*saving = group_.largest(own.savings.*saving ? 1 : 0) > 0;
    return own.savings;
  }

  void describe_data(const std::optional<Preprocessing>& trained_with) {
    Dataset dataset = load_dataset(settings_.data_job({DataUse::train_on_host_batches, trained_with}));
    check_length_is_known(settings_);
    data_ = std::move(dataset.description);
    data_properties_ = std::move(dataset.properties);
    const nn::TrainingData scaling = data_.without_samples();
    data_properties_[data_key::normalization_checksum] =
        fingerprint(scaling.input_normalization) + fingerprint(scaling.target_normalization);
  }

  void check_stage(Stage wanted, const std::string& rule) const {
    if (stage_ != wanted)
      throw InputError(rule +
                       "\ncall forward, backward and update in turn, with no step or evaluate between them");
  }

  void check_schedule_goes_on() const {
    if (decays_to_an_end(settings_.schedule) && steps() >= recipe_.schedule.total_steps)
      settings_.refuse(
          "schedule",
          fmt::format("has ended after {} steps\nraise train.max_steps or train.epochs", steps()));
  }

  // True if only the host computes a loss. The outputs then count as values, not as classes.
  bool has_no_loss_;
  Settings settings_;
  Settings stated_settings_;  // Without the defaults that a checkpoint may replace.
  Group group_;
  HostDevice device_;
  DataDescription data_;
  Properties data_properties_;
  BatchCounts batch_counts_;
  std::optional<BaseModel> base_;
  nn::Savings savings_;
  nn::Recipe recipe_;
  nn::HostedTrainer* trainer_ = nullptr;
  Stage stage_ = between_steps;
  int own_rows_ = 0, all_rows_ = 0;  // Of the latest batch, which may be short.
  std::vector<float> output_;
};

Rank::Rank(const Config& config, const std::string& device, const Peers& peers)
    : state_(std::make_unique<State>(config, device, peers)) {}
Rank::Rank(Rank&& other) noexcept = default;
Rank& Rank::operator=(Rank&& other) noexcept = default;
Rank::~Rank() = default;

int Rank::rows() const { return state_->rows().size(); }
int Rank::first_row() const { return state_->rows().begin; }
std::int64_t Rank::steps() const { return state_->steps(); }
double Rank::step(const Tensor& inputs, const Tensor& targets) { return state_->step(inputs, targets); }
Tensor Rank::forward(const Tensor& inputs) { return state_->forward(inputs); }
void Rank::backward(const Tensor& gradient_of_output) { state_->backward(gradient_of_output); }
void Rank::update() { state_->update(); }
void Rank::evaluate(const Tensor& inputs, const Tensor& outputs) { state_->evaluate(inputs, outputs); }
void Rank::save(const fs::path& weights_file) { state_->save(weights_file, false); }
void Rank::save_checkpoint(const fs::path& file) { state_->save(file, true); }
void Rank::resume(const fs::path& checkpoint) { state_->resume(checkpoint); }

}  // namespace gputrain
