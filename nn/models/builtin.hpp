// The models that a config can ask for by name.
#pragma once

#include "nn/layers/options.hpp"

namespace gputrain::nn {

// The Python library that has the same model, with the same names for its weights and options.
enum class Library { none, timm, transformers };

struct BuiltinModel {
  std::string name;
  Library library;
  // Returns the model with the options of model.options, which may be absent.
  std::function<Layer(LayerOptions&)> read;
  // A run takes the input and the classes from its data. These are the ones that the model was published or
  // designed for, which `gputrain model` assumes. A language model has Layer::tokens instead.
  Shape input;
  int classes = 0;
  bool has_options = true;
  bool gives_masks = false;
};

const std::vector<BuiltinModel>& builtin_models();
std::vector<std::string> builtin_model_names();
// Throws std::invalid_argument for an unknown name.
const BuiltinModel& builtin_model(std::string_view name);

}  // namespace gputrain::nn
