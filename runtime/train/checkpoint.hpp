// The checkpoint format: a weights file that also holds all else that a run needs to go on.
#pragma once

#include "runtime/train/standing.hpp"
#include "runtime/train/weights_file.hpp"

namespace gputrain {

struct Checkpoint {
  Standing standing;
  nn::Snapshot snapshot;
  std::vector<float> best_weights;  // empty before the first validation
};

// What a checkpoint says of the run that wrote it.
struct CheckpointHeader {
  Standing standing;
  std::string config;
  Facts data;
  std::int64_t total_steps = 0;
  Scaling scaling;
};

// Unlike a file that is whole but of no use, this is a reason to try an older one.
struct DamagedCheckpoint : InputError {
  using InputError::InputError;
};

std::string encode_checkpoint(const SavedModel& model, const Facts& data, const Checkpoint& checkpoint);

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
