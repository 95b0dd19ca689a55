// A stored model as other libraries take it, with any adapter merged into the layers that it adapts.
#pragma once

#include "runtime/run/recipe.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {

struct MergedModel {
  Settings settings;  // Without model.lora.
  TracedModel traced;
  nn::ValueSource weights;
};

// Throws InputError.
MergedModel merge_adapter(const StoredModel& model, const Settings& settings);

}  // namespace gputrain
