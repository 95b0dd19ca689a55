// Tells class labels from other targets, and checks the targets against the objective and the model.
#pragma once

#include "runtime/kinds/arrays/sample_view.hpp"

namespace gputrain {

// `target` is the shape of one target. Throws InputError if data.ignore_label does not apply to it.
IgnoredTargets ignored_targets(const DataJob& job, const DataSchema& schema, const nn::Shape& target);

// Returns the note for a data.ignore_label that none of the `classes` is, where `absence` reads like "no row
// has". Throws InputError if it seems to be a misspelling of one, which would then be learned.
std::string note_on_absent_label(const DataJob& job, const std::vector<std::string>& classes,
                                 const std::string& absence);

// Fills in the layout's target, target type and output. `val` may be null. Throws InputError.
void describe_targets(const DataJob& job, const DataSchema& schema, const SampleView& train,
                      const SampleView* val, nn::DataLayout& layout);

// Refuses whole numbers that the default loss would take for classes, although they look like quantities.
// `counts` says how often each occurs, and `name` is theirs in the message.
void check_not_quantities(const DataJob& job, const std::map<double, std::int64_t>& counts,
                          const std::string& name);

// Checks that targets which are not class labels suit the loss: probabilities for cross_entropy, and values
// from 0 to 1 for bce. Throws InputError.
void check_target_values(nn::TargetKind kind, const SampleView& targets);

}  // namespace gputrain
