// The checkpoint format: a weights file that also holds everything else that a run needs in order to resume.
#pragma once

#include "runtime/run/trainer_state.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {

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
  // Verifies the file's checksum and reads its header. It decodes no tensor.
  explicit CheckpointFile(const fs::path& file);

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
