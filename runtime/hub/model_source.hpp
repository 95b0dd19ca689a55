// A source says where a trained model is: on the Hub, in a folder of transformers, timm or PEFT, in a run
// folder, or in a weights file. It is held as a path, or as "hf:OWNER/NAME@COMMIT". Every function throws
// InputError.
#pragma once

#include "runtime/formats/safetensors.hpp"
#include "runtime/hub/published_model.hpp"
#include "runtime/yaml/value.hpp"

namespace gputrain {

constexpr const char* final_weights_name = "model.safetensors";
constexpr const char* best_weights_name = "best.safetensors";

// Reads a source from a config: a name on the Hub as it is, and anything else as a path.
fs::path read_source_name(const Value& value);

// Returns the run folder that a file is part of, by its place.
std::optional<fs::path> run_folder_of(const fs::path& file);
// Returns that folder, or else the one in which the file lies.
inline fs::path folder_for(const fs::path& file) {
  return run_folder_of(file).value_or(fs::absolute(file).parent_path());
}

// Returns whether the source is on the Hub, or is a folder in its layout.
bool is_published(const fs::path& source);
// Returns a note if the source is a folder with both a whole model and PEFT's files.
std::optional<std::string> note_on_unused_adapter(const fs::path& source);
// Returns a name on the Hub with its commit, and any other source unchanged.
fs::path pinned(const fs::path& source);
// Gives access to the files that lie beside a published model's weights.
ModelFiles files_of(const fs::path& source);
// Throws if a weights file's model section holds anything but the architecture, since a downloaded file must
// not name code to run.
void check_only_describes_a_model(const std::string& yaml, const fs::path& file);

// Returns the source's weights file, which it downloads if necessary. Of a run, it takes the best weights,
// and of a model in shards, their index.
fs::path weights_of(const fs::path& source);

// Opens the source's weights file, and verifies its checksum if it has one. A published model gets the
// metadata that gputrain would have stored with it. With `needs_description`, this throws unless gputrain can
// reproduce that model exactly.
TensorFile open_weights(const fs::path& source, bool needs_description = false);

// Does the same without verifying it.
TensorFile open_unverified(const fs::path& source, bool needs_description = false);

// Returns a config in which model.from is replaced by the keys that it stands for, where those are absent. A
// name on the Hub gets its commit, so that whatever reads the resolved config later needs no network.
Node resolve_model_source(Node config);

}  // namespace gputrain
