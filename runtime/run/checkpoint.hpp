// The checkpoint format: a weights file that also holds all else that a run needs to go on.
#pragma once

#include "runtime/run/trainer_state.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {

struct Checkpoint {
  TrainerState trainer_state;
  nn::Snapshot snapshot;
  std::vector<float> best_weights;  // empty before the first validation
};

// What a checkpoint says of the run that wrote it.
struct CheckpointHeader {
  TrainerState trainer_state;
  std::string config;
  Properties data;
  std::int64_t total_steps = 0;
  Scaling scaling;
};

// Unlike a file that is whole but of no use, this is a reason to try an older one.
struct DamagedCheckpoint : InputError {
  using InputError::InputError;
};

std::string encode_checkpoint(const SavedModel& model, const Properties& data, const Checkpoint& checkpoint);

// All throw InputError with the bare cause.
class CheckpointFile {
 public:
  explicit CheckpointFile(std::string bytes);
  static CheckpointFile read(const fs::path& file);

  const CheckpointHeader& header() const { return header_; }
  Checkpoint contents(const nn::Parameters& parameters) const;

 private:
  TensorFile file_;
  CheckpointHeader header_;
  nn::OptimizerState optimizer_;
};

}  // namespace gputrain
