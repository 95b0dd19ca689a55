// The models that a config can ask for by name. Each family's file adds its models to the table here;
// docs/extending.md explains how.
#pragma once

#include <algorithm>
#include <map>

#include "nn/core/registry.hpp"
#include "nn/layers/options.hpp"

namespace gputrain::nn {

// The Python library that has the same model, with the same names for its weights and options.
enum class Library { none, timm, transformers };

// How that library publishes the model. Importing and exporting both follow this description.
struct HubFormat {
  using Names = std::vector<std::string>;
  using NameMap = std::map<std::string, std::string>;

  Library library = Library::none;
  std::string type;  // The model_type in config.json, or timm's architecture.
  Names classes;     // The classes of transformers that fit. An export names the first.
  Names keys;        // The keys of config.json, or timm's arguments, that are options of the model.
  NameMap key_aliases;
  NameMap repeated_keys;  // An export also writes each key on the right under the name on the left.
  NameMap defaults;       // The library's values for keys that a published file may omit, each as JSON.
  NameMap
      supported;  // Further keys that would change the result, each with a JSON list of its harmless values.
  // The options that state the longest context, or the size and the channels of a picture.
  std::string context_key, size_key, channels_key;

  std::string body_prefix;  // A file that was saved without the head lacks this start of the tensors' names.
  std::string embedding;    // A file may hold this tensor under the name of the head that is tied to it.
  Names unused_tensors;     // The ends of the names of tensors that files may hold, and that nothing reads.
  // Version 5 of transformers renames the layers that match these regular expressions.
  NameMap renamed_layers;
  bool transposes_weights = false;  // True if linear layers are stored as [inputs, outputs].
  bool has_unused_code = false;  // True if published folders bring Python code that the library has built in.
  // The class that an export names for a tokenizer without a tokenizer.model, if other programs insist on
  // one.
  std::string tokenizer_class;

  // A model of this other type has the family's config as its text_config. Its tensors' names start
  // differently, or belong to its other parts.
  std::string wrapper_type;
  NameMap wrapped_prefixes;
  Names unused_prefixes;

  bool has_key(const std::string& key) const { return std::ranges::count(keys, key) > 0; }
};

struct BuiltinModel {
  // Returns the model with the options of model.options, which may be absent.
  std::function<Layer(LayerOptions&)> read;
  HubFormat hub;
  // A run takes the input and the classes from its data. These are the ones that the model was published or
  // designed for, which `gputrain model` assumes. A language model has Layer::tokens instead.
  Shape input;
  int classes = 0;
  bool has_options = true;
  bool gives_masks = false;
};

inline Registry<BuiltinModel>& model_table() {
  static Registry<BuiltinModel> table("model");
  return table;
}

}  // namespace gputrain::nn
