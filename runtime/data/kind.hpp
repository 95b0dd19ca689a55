// The table of the kinds of data, such as tables and pictures. Each folder in runtime/kinds adds one entry,
// and the core reaches the kinds only through this table. docs/extending.md explains how to add one.
#pragma once

#include "runtime/data/sample_source.hpp"
#include "runtime/formats/safetensors.hpp"

namespace gputrain {

// The files that `eval --data` or `predict` was given.
struct InferenceFiles {
  std::vector<fs::path> inputs;
  std::optional<fs::path> targets;
  bool are_for_prediction = false;
};

// An IndexMap says, for each input or output of a model, where the starting weights have it.
struct IndexMap {
  static constexpr int absent = -1;

  int stored_count = 0;  // How many the starting weights have.
  std::vector<int> sources;
};

// The functions throw InputError. Only `formats`, `read_keys` and `load` are required.
struct DataKind {
  std::map<std::string, FormatKeys> formats;  // By the value of data.format.
  // Reads the format's own keys. `model` has the limits of a built-in language model, and is empty for any
  // other.
  void (*read_keys)(const Value& section, const std::optional<nn::TokenLimits>& model,
                    DataSettings& data) = nullptr;
  // Reads, checks and splits the data, in the launcher. It returns the measured normalisation, which
  // `load_dataset` may replace with a stated or stored one.
  Dataset (*load)(const DataJob& job) = nullptr;
  // Returns a worker's reader. This may be null if `load` leaves the samples in shared memory, ready for use.
  std::unique_ptr<SampleSource> (*open)(const DataDescription& data, const SharedMemory& memory) = nullptr;
  // Writes the `data` section with which a model that learned from this kind reads the files.
  void (*configure_inference)(const Preprocessing& model, const InferenceFiles& files,
                              Config& config) = nullptr;

  // `store` adds this kind's entries to a weights file's description, and `restore` checks them and reads
  // them back. Both run for the files of every kind, since a model may go from one kind to another.
  void (*store)(const DataDescription& data, TensorFileContents& file, Json& description) = nullptr;
  void (*restore)(const TensorFile& file, const Json& description, Preprocessing& model) = nullptr;
  // Returns the keys with which the data is prepared as it was for the model that model.from describes.
  Json (*defaults_from)(const Json& description, const Node& model, const Node& section) = nullptr;
  // Maps each input of the new data to its index in the starting weights. A kind needs this only if its
  // number of inputs can change.
  IndexMap (*match_inputs)(const DataSchema& stored, const DataSchema& now) = nullptr;
  // Downloads what the data needs, before a job goes to a node that has no network.
  void (*fetch)(const DataSettings& data, const std::optional<fs::path>& weights) = nullptr;
  // Returns whether this `data` section describes tokens. Only a kind that yields tokens sets this function,
  // which is how `kind_of` tells two kinds with the same format apart.
  bool (*gives_tokens)(const Value& section, const std::string& format, bool model_takes_tokens) = nullptr;
};

inline std::map<std::string, DataKind>& kind_table() {
  static std::map<std::string, DataKind> table;
  return table;
}

inline const DataKind& kind_of(const std::string& format, bool has_tokens) {
  for (const auto& [name, kind] : kind_table()) {
    if (kind.formats.contains(format) && (kind.gives_tokens != nullptr) == has_tokens) return kind;
  }
  throw InputError(
      "the weights were trained on data of a format that this gputrain lacks\nuse the one that wrote them");
}

}  // namespace gputrain
