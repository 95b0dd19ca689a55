// The weights file: a model's tensors in PyTorch's names and layouts, and a description with which gputrain
// can run the model again.
#pragma once

#include "runtime/config/settings.hpp"
#include "runtime/data/load_dataset.hpp"
#include "runtime/formats/safetensors.hpp"

namespace gputrain {

// How many batches each batch norm had seen at some step, which PyTorch calls num_batches_tracked.
struct BatchCounts {
  std::int64_t step = 0;
  std::map<std::string, std::int64_t> by_name;  // An absent one is 0.
};

// The model under an adapter, which the adapter's files name instead of holding it.
struct BaseModel {
  std::string source;  // It is empty if the base is random.
  std::string checksum;
  std::uint64_t seed = 0;
  std::optional<fs::path> kept;  // The copy that lies with the adapter's own file, if there is one.
  // The base's file, once it has been opened, if it lies in a run folder and so may be replaced.
  std::shared_ptr<const InputFile> perishable;

  std::string name_of_copy() const { return "base-" + checksum + ".safetensors"; }
};

// Returns nothing unless the file holds an adapter. Throws InputError.
std::optional<BaseModel> base_named_in(const TensorFile& file);

// What a weights file is made from, apart from the values.
struct SavedModel {
  const nn::Parameters& parameters;
  const Settings& settings;
  const DataDescription& data;
  BatchCounts batch_counts;
  std::optional<BaseModel> base;  // If an adapter has none, its base is drawn from train.seed.
  Properties data_properties;     // With these, `eval` can tell whether the run's data has changed.
  std::string precision;          // That in which it trains.
  int threads = 0;                // As in TensorFileContents.
};

// Adds one parameter under `name`. Its values are read from `source` only when the file is written.
void add_tensor(TensorFileContents& file, const std::string& name, const nn::Parameter& parameter,
                const nn::ValueSource& source);

// Returns the contents of a weights file. Writing them throws RunError if a weight is not finite.
TensorFileContents weights_file_contents(const SavedModel& model, const nn::ValueSource& weights,
                                         std::int64_t step);

// Writes a weights file under its staged name, for commit_file. Throws RunError.
void stage_weights_file(const fs::path& file, const SavedModel& model, const nn::ValueSource& weights,
                        std::int64_t step);

// Throws InputError if the model's files would have a longer header than the format allows.
void check_header_fits(const SavedModel& model);

// Throws a RunError which says that training has diverged. `what` is, for example, "loss".
[[noreturn]] void fail_as_not_finite(const char* what, std::int64_t step);

// Returns how the model's data was preprocessed, or nothing if gputrain did not write the file.
std::optional<Preprocessing> stored_preprocessing(const TensorFile& file);

// A weights file that gputrain wrote, and its description.
struct StoredModel : Preprocessing {
  fs::path file;
  fs::path source;  // Equals `file`, unless it names a published model, which has further files.
  TensorFile tensors;
  std::string yaml, loss;  // The model's name or layers, and train.loss, as a config has them.

  Properties data_properties;  // Those of the run's data, if the file has them.
  std::string precision;  // That of the run's validation, or auto if there was no run. Older files have none.
};

inline std::string precision_of_validation(const std::string& of_training) {
  return of_training == "fp8" ? "bf16" : of_training;
}

// Reads the header of a checkpoint, or of any source of runtime/hub/model_source.hpp. Throws InputError.
StoredModel read_model_file(const fs::path& source);

}  // namespace gputrain
