// What a weights file records about a model's data, so that new data is prepared as it was in training.
#pragma once

#include "nn/step/recipe.hpp"
#include "runtime/base/json.hpp"

namespace gputrain {

constexpr int max_classes = 1'000'000;

// The rules by which files become samples have versions, and a model keeps those that it was trained with.
// docs/predicting.md lists the differences.
enum class DataRules { original = 1, version_2, version_3, current = version_3 };

// The mean and standard deviation that normalise data, either for each channel or once for all.
struct Normalization {
  std::vector<double> mean, std;

  // Returns the one that leaves data unchanged.
  static Normalization none(int channels) { return {std::vector(channels, 0.0), std::vector(channels, 1.0)}; }
  static Normalization imagenet() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }
};

// A DataSchema says how the user's files were turned into tensors, and what the outputs are called.
struct DataSchema {
  std::string format;  // The value of data.format.
  DataRules rules = DataRules::current;
  std::vector<std::string> class_names, target_columns;  // Both are empty if the outputs have only numbers.
  std::optional<std::string> ignore_label;
  // Only the kinds read these two. The state is stored beside the fields above, and has such things as a
  // table's columns. The attachment is for something large, such as a tokenizer, which only rank 0 gets.
  Json state = Json::object(), attachment;

  std::string class_name(std::size_t label) const {
    return label < class_names.size() ? class_names[label] : std::to_string(label);
  }
  const std::vector<std::string>& output_names() const {
    return class_names.empty() ? target_columns : class_names;
  }
};

// How the data was prepared when a model was trained.
struct Preprocessing {
  nn::DataLayout layout;  // The one in which a host program passes inputs and gets outputs.
  Normalization inputs, targets;
  bool has_scaled_targets = false;  // True if the targets were normalised, as a regression's are.
  DataSchema schema;
};

GPUTRAIN_JSON_FIELDS(Normalization, mean, std)
GPUTRAIN_JSON_FIELDS(DataSchema, format, rules, class_names, ignore_label, target_columns, state, attachment)

}  // namespace gputrain
