// Decides what the targets are, labels or values, and checks them against the loss and the model.
#pragma once

#include <span>
#include <vector>

#include "nn/step/recipe.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/data/sample_view.hpp"

namespace gputrain {

// Fills in the layout's target, target type and output. `val` may be null. Throws InputError.
void describe_targets(const Settings& settings, const SampleView& train, const SampleView* val,
                      nn::DataLayout& layout);

// How much of each class the stored training targets hold.
std::vector<double> class_totals(const nn::DataLayout& layout, const std::byte* targets);

// Empty if the config asks for none.
std::vector<float> class_weights(const Settings& settings, std::span<const double> totals);

}  // namespace gputrain
