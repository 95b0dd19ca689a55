// Decides whether the targets are class labels or values, checks them against the loss and the model, and
// computes class weights.
#pragma once

#include <span>
#include <vector>

#include "nn/step/recipe.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/data/sample_view.hpp"

namespace gputrain {

// Returns the targets to ignore, given the shape of one. Throws InputError if data.ignore_label does not
// apply.
IgnoredTargets ignored_targets(const Settings& settings, const nn::Shape& target);

// Returns the note for a data.ignore_label that none of the `classes` is, where `absence` reads like "no row
// has". Throws InputError if it seems to be a misspelling of one, which would then be learned.
std::string note_on_absent_label(const Settings& settings, const std::vector<std::string>& classes,
                                 const std::string& absence);

// Fills in the layout's target, target type and output. `val` may be null. Throws InputError.
void describe_targets(const Settings& settings, const DataRequest& request, const Encoding& encoding,
                      const SampleView& train, const SampleView* val, nn::DataLayout& layout);

// Refuses whole numbers that the default loss would take for classes, although they look like quantities.
// `counts` says how often each occurs, and `name` is theirs in the message.
void check_not_quantities(const Settings& settings, const std::map<double, std::int64_t>& counts,
                          const std::string& name);

// Checks that targets which are not class labels suit the loss: probabilities for cross_entropy, and values
// from 0 to 1 for bce. Throws InputError.
void check_target_values(nn::TargetKind kind, const SampleView& targets);

// The totals have an entry for each class. With bce, they have each label's positives and then each label's
// negatives.
inline std::vector<double> empty_class_totals(const Settings& settings, const nn::DataLayout& layout) {
  return std::vector<double>((settings.train.objective.targets == nn::TargetKind::labels ? 2L : 1L) *
                             layout.output.c);
}
// A label adds 1, and a probability adds its value.
void add_class_totals(const nn::DataLayout& layout, const std::byte* targets, std::int64_t samples,
                      std::vector<double>& totals);

// Returns each class's weight in the loss, or nothing if the config sets no class weights.
std::vector<float> class_weights(const Settings& settings, const Encoding& encoding,
                                 std::span<const double> totals);

// Returns the weight of each label's positives under bce, or nothing if the config sets none.
std::vector<float> positive_weights(const Settings& settings, int labels, std::span<const double> totals);

}  // namespace gputrain
