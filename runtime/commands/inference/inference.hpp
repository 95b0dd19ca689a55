// Runs a stored model over a data set in worker processes, for `gputrain eval` and `gputrain predict`.
// Problems with the request are thrown as InputError.
#pragma once

#include "runtime/comm/messages.hpp"
#include "runtime/commands/output_guard.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {

struct InferenceRequest {
  fs::path run;                              // A weights file or a run folder.
  std::function<Config(Config)> with_flags;  // Applies the command line's overrides to a config.
  std::function<void(const std::string&)> on_note;
  bool overwrite = false;  // Lets an output replace a file of another kind.
};

// Returns a config for running the model on samples that come from no file.
Config config_without_data(const StoredModel& model);
// Returns that config's settings, after the flags have changed it.
Settings settings_without_data(const StoredModel& model, const std::function<Config(Config)>& with_flags);

// Returns the precision in which a GPU runs the model, as choose_precision takes it.
std::string usual_precision(const StoredModel& model, const Settings& settings);

class Inference {
 public:
  // Prepares an evaluation on `data`, or on the run's own validation set if `data` is empty. `targets` is
  // needed when `data` is a .npy file.
  static Inference of_labelled(const InferenceRequest& request, const std::optional<fs::path>& data,
                               const std::optional<fs::path>& targets);
  // Prepares a prediction on inputs that have no targets.
  static Inference of_inputs(const InferenceRequest& request, const std::vector<fs::path>& inputs);

  const Dataset& dataset() const { return dataset_; }
  const OutputGuard& output_guard() const { return output_guard_; }

  // Runs the model. An evaluation returns its statistics. A prediction passes batches of outputs to
  // `on_outputs`, in no particular order.
  EvalStats run(const std::function<void(const Outputs&)>& on_outputs = {}) const;

 private:
  Inference(const InferenceRequest& request, const StoredModel& model, const Config& config,
            DataRequest data_request);

  // How the run computed its validations.
  struct OwnValidation {
    int rows = 1;
    bool is_deterministic = false;
  };

  Settings settings_;
  std::string usual_precision_;
  std::optional<OwnValidation> own_validation_;  // Present if the data is that validation set.
  Dataset dataset_;
  DataUse use_;
  std::function<void(const std::string&)> on_note_;
  OutputGuard output_guard_;
};

}  // namespace gputrain
