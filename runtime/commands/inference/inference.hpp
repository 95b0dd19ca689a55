// Runs stored weights over a data set, in worker processes. All refusals are InputErrors.
#pragma once

#include "runtime/comm/messages.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {

struct InferenceRequest {
  fs::path run;  // a weights file, or a run folder for its best
  std::function<Config(Config)> with_flags;
  std::function<void(const std::string&)> on_note;
};

fs::path weights_of_run(const fs::path& run);

// All but its `data`. It computes in fp32, with kernels that need no tuning.
Config inference_config(const StoredModel& model);
// In one pass.
int most_rows_to_infer(const nn::DataLayout& layout);

class Inference {
 public:
  // On `data`, with `targets` if that is a .npy file; or without it, on the run's own validation set.
  static Inference of_labelled(const InferenceRequest& request, const std::optional<fs::path>& data,
                               const std::optional<fs::path>& targets);
  static Inference of_inputs(const InferenceRequest& request, const std::vector<fs::path>& inputs);

  const Dataset& dataset() const { return dataset_; }
  nn::LossKind loss() const { return settings_.train.loss; }

  // `on_outputs` gets them in any order, if the samples have no targets.
  EvalStats run(const std::function<void(const Outputs&)>& on_outputs = {}) const;

 private:
  Inference(const InferenceRequest& request, const StoredModel& model, const Config& config, DataUse use,
            const std::vector<fs::path>& pictures = {});

  Settings settings_;
  Dataset dataset_;
  DataUse use_;
};

}  // namespace gputrain
