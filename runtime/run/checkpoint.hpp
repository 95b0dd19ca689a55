// The checkpoint format: a weights file that also holds everything else that a run needs in order to resume.
#pragma once

#include <gputrain/train.hpp>

#include "runtime/base/json.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {

// The state of the plateau schedule.
struct Plateau {
  std::optional<double> best;  // The monitored figure, negated if lower is better.
  int validations = 0;         // Since that best, or since the last reduction.
  int reductions = 0;
};

// What the training loop must remember across a resume, apart from the weights and the optimizer.
struct TrainerState {
  std::int64_t step = 0;
  double logged_loss = 0;    // The loss in the last line of metrics.jsonl.
  double unlogged_loss = 0;  // The sum of the losses of the steps since that line.
  std::int64_t unlogged_steps = 0;
  std::optional<Validation> latest, best;
  int validations_since_best = 0;
  Plateau plateau;
};

// Checkpoints store these fields, so their names must not change.
GPUTRAIN_JSON_FIELDS(Validation, step, epoch, loss, accuracy, balanced_accuracy, samples, perplexity, figures,
                     best)
GPUTRAIN_JSON_FIELDS(Plateau, best, validations, reductions)
GPUTRAIN_JSON_FIELDS(TrainerState, step, logged_loss, unlogged_loss, unlogged_steps, latest, best,
                     validations_since_best, plateau)

struct Checkpoint {
  TrainerState trainer_state;
  nn::Snapshot snapshot;
  nn::ValueSource best_weights;  // Null before the first validation.
  BatchCounts batch_counts;
  std::optional<BaseModel> base;
};

// What a checkpoint records about the run that wrote it.
struct CheckpointHeader {
  TrainerState trainer_state;
  std::string config;  // The resolved config, as YAML.
  Properties data;     // See data_properties.hpp.
  std::int64_t total_steps = 0;
  Preprocessing preprocessing;
};

// The file is truncated or its checksum is wrong. Only this error is a reason to try an older checkpoint.
struct DamagedCheckpoint : InputError {
  using InputError::InputError;
};

// Writes a checkpoint under its staged name, for commit_file. Throws RunError.
void stage_checkpoint(const fs::path& file, const SavedModel& model, const Properties& data,
                      const Checkpoint& checkpoint);

// Reads only the header, and so does not verify the checksum. Returns nothing if that cannot be read.
Properties peek_data_properties(const fs::path& file);

// The functions of this class throw an InputError whose message has the cause, but not the file's name.
class CheckpointFile {
 public:
  // Verifies the file's checksum, unless another rank does, and reads its header. It decodes no tensor.
  explicit CheckpointFile(const fs::path& file, bool verifies = true);

  const TensorFile& tensors() const { return file_; }
  const CheckpointHeader& header() const { return header_; }
  // Checks that the tensors fit the parameters. The result reads their values from the file when they are
  // needed. It lacks those of an adapter's base.
  Checkpoint contents(const nn::Parameters& parameters) const;

 private:
  TensorFile file_;
  CheckpointHeader header_;
  nn::OptimizerState optimizer_;
};

}  // namespace gputrain
