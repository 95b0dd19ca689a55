// Counts how often each class or label occurs in training, and weights them in the loss.
#pragma once

#include "runtime/data/dataset.hpp"

namespace gputrain {

// Adds targets to dataset.class_totals, which has an entry for each class. With labels, it has each label's
// positives and then each label's negatives. A class counts 1, and a probability counts its value.
void add_class_totals(const DataJob& job, const std::byte* targets, std::int64_t samples, Dataset& dataset);

// Sets the class weights that the config asks for, and adds a note if some class has no training sample.
// Throws InputError.
void set_class_weights(const DataJob& job, Dataset& dataset);

}  // namespace gputrain
