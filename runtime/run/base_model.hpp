// Identifies the model under an adapter, and finds it again. Every function throws InputError.
#pragma once

#include "runtime/run/weights_file.hpp"

namespace gputrain {

// Returns a checksum of the file's tensors for the base among `parameters`. Returns nothing if one is
// missing, or has another shape.
std::optional<std::string> checksum_of_base(TensorFile file, const nn::Parameters& parameters);

// Returns a source that reads the parameters of the base from that model, and all others from `rest`.
// If the base has moved, `base` gets its new place.
nn::ValueSource with_base(nn::ValueSource rest, std::optional<BaseModel>& base,
                          const nn::Parameters& parameters, const Settings& settings);

// Returns the open file if it lies in a run folder, whose run may replace it, and otherwise null.
std::shared_ptr<const InputFile> file_if_perishable(const TensorFile& file);

// Gives the folder of an adapter's files a copy of its base, if that came from a run. Throws RunError.
void keep_base(const BaseModel& base, const fs::path& folder);

}  // namespace gputrain
