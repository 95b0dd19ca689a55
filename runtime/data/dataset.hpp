// A data set as a kind returns it, and the description of it that workers get.
#pragma once

#include <array>
#include <functional>

#include "nn/step/trainer.hpp"
#include "runtime/base/properties.hpp"
#include "runtime/data/data_job.hpp"
#include "runtime/os/shared_memory.hpp"

namespace gputrain {

// The targets that are left out of the loss and of every figure. Loading turns such a class label into
// nn::ignored_label, and such a target of bce into NaN.
struct IgnoredTargets {
  bool are_class_labels = false;  // If so, -100 is always ignored, as in PyTorch.
  std::optional<double> stated;   // The value of data.ignore_label.

  bool contains(double target) const { return target == stated || (are_class_labels && target == -100); }
};

// A curve needs every sample's probability of every class, which bounds their number.
inline bool has_roc_curves(const nn::DataLayout& layout) {
  return !layout.output.is_spatial() && layout.output.c <= 100;
}

// A DataDescription is everything that a worker needs in order to use the data set's shared memory.
struct DataDescription {
  // Storage says what the shared memory holds.
  enum Storage {
    samples,  // The samples themselves, ready for the training step.
    packed,   // The samples in a form that only their kind reads.
    files     // A Catalog of the user's files, which may fail to be read during the run.
  };

  nn::DataLayout layout;
  nn::TargetKind targets = nn::TargetKind::classes;
  IgnoredTargets ignored;
  Normalization input_normalization;  // Per channel, after uint8 inputs are scaled to 0..1.
  Normalization target_normalization;
  std::vector<float> class_weights;  // Empty if the classes are not weighted.
  DataSchema schema;
  Storage storage = samples;
  Json reader_state = Json::object();  // Whatever else the kind's SampleSource needs to know.
  bool edits_samples = false;  // True if the SampleSource changes a sample each time that it is drawn.
  std::string sample_noun = "sample";  // What messages call one.
  // How many further samples may turn out to be unreadable. It is empty if the format cannot skip any.
  std::optional<int> skips_allowed;
  // The defaults that the kind has chosen for this data. Workers find them in the resolved config.
  Properties fitted_keys;
  std::optional<int> largest_default_batch;

  bool reads_files() const { return storage == files; }
  // Decides whether a rank keeps all samples on its device or streams them. `room_mib` is the GPU memory that
  // the rank may use, and is empty on the CPU.
  nn::DataMode mode_for(std::optional<std::int64_t> room_mib) const;
  // input_bytes and target_bytes are the sizes of one sample.
  std::size_t input_bytes() const { return layout.input.size() * size_of(layout.input_type); }
  std::size_t target_bytes() const { return layout.target.size() * size_of(layout.target_type); }
  // Returns the byte offsets of the four parts of `samples` storage, and then its total size. The parts are
  // the training inputs, training targets, validation inputs and validation targets.
  std::array<std::size_t, 5> offsets() const;
  SharedMemory make_storage() const {
    return SharedMemory::create(std::max<std::size_t>(offsets().back(), 1));
  }
  // These return the offsets of one sample in that storage. Validation samples are numbered after the others.
  std::size_t input_offset(std::size_t sample) const;
  std::size_t target_offset(std::size_t sample) const;
  // Returns the data as the trainer takes it. The sample pointers are null unless the storage is `samples`.
  nn::TrainingData view(const SharedMemory& memory) const;
  // Returns only the normalisation and the class weights.
  nn::TrainingData without_samples() const;
};

// The start of a text, which the report lets the model continue, and how the data goes on.
struct SamplePrompt {
  static constexpr std::size_t count = 3;

  std::vector<int> tokens, expected;
};

struct Dataset {
  DataDescription description;
  SharedMemory samples = SharedMemory::create(1);  // What description.storage says.
  std::vector<std::string> notes;                  // Remarks for the user.
  Properties properties;  // The counts, shapes and checksums that identify the data; see data_properties.hpp.
  std::vector<double> class_totals;  // What add_class_totals has counted in the training set.
  // A text that the run stores, and that the kind gets back on a resume or for `eval`.
  std::string file_list;
  std::vector<std::shared_ptr<const void>> temporary_files;  // These own files that the workers read.
  bool has_given_validation = false;  // False if the validation set was split off the training data.
  bool lacks_rows = false;            // True if data.missing has dropped any.
  // These say what to check the model and the targets for.
  bool predicts_next_token = false, has_masks = false, has_random_targets = false;

  // `name_of` returns a validation sample's name: its file, ID, row or index. Predictions list the names
  // under `name_heading`, and the report shows them as `caption_of` words them.
  std::function<std::string(int)> name_of = [](int sample) { return std::to_string(sample); };
  std::string name_heading = "input";
  std::function<std::string(const std::string&)> caption_of = [](const std::string& name) {
    return "sample " + name;
  };
  std::vector<SamplePrompt> prompts;
};

}  // namespace gputrain
