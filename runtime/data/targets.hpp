// Decides what the targets are, labels or values, and checks them against the loss and the model.
#pragma once

#include <span>
#include <vector>

#include "nn/step/recipe.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/data/sample_view.hpp"

namespace gputrain {

// Fills in the layout's target, target type and output. `val` may be null. Throws InputError.
void describe_targets(const Settings& settings, const Encoding& encoding, const SampleView& train,
                      const SampleView* val, nn::DataLayout& layout);

// Of targets that are not labels. Throws InputError.
void check_target_values(nn::LossKind loss, const SampleView& targets);

// How much of each class these targets hold.
void add_class_totals(const nn::DataLayout& layout, const std::byte* targets, std::int64_t samples,
                      std::vector<double>& totals);

// Empty if the config asks for none.
std::vector<float> class_weights(const Settings& settings, const Encoding& encoding,
                                 std::span<const double> totals);

}  // namespace gputrain
