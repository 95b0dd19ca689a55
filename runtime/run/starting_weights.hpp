// Adapts the file in model.weights to the model that is to be fine-tuned: its names, its last layer, and a
// table's new categories. Every error is an InputError.
#pragma once

#include "runtime/run/weights_file.hpp"

namespace gputrain {

// Opens model.weights, if the config has it.
std::optional<TensorFile> open_starting_weights(const Settings& settings);

// Like stored_preprocessing, but also recognises a published classifier whose file does not state that it was
// trained with ImageNet's normalisation.
std::optional<Preprocessing> preprocessing_of(const TensorFile& file, const Settings& settings);

struct StartingWeights {
  nn::ValueSource values;
  BatchCounts batch_counts;
  std::vector<std::string> notes;  // These tell the user what was adapted.
  std::optional<BaseModel> base;
};

// `data` is the new data.
StartingWeights starting_weights(TensorFile file, const nn::Parameters& parameters, const Settings& settings,
                                 const DataDescription& data);

// Returns the weights of a file that must fit the model as it is, with the base that it names.
nn::ValueSource stored_weights(const TensorFile& file, const nn::Parameters& parameters,
                               const Settings& settings);

}  // namespace gputrain
