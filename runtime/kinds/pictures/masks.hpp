// Reads masks, and works out the classes that a set of them has. Unusable masks throw InputError.
#pragma once

#include "runtime/kinds/pictures/image_files.hpp"

namespace gputrain {

// Returns a grey image of the values that the file stores. `palette` gets the colours of those values, if
// they have any.
Image read_mask(const fs::path& file, std::vector<int>* palette = nullptr);

// Writes the target for a box of the mask. Each pixel takes the value that lies nearest to its centre.
void sample_mask(const ImageView& mask, const CropBox& box, const DataDescription& data, std::byte* target);

// Reads every mask and records its size. This completes the layout, the schema and the class totals.
void describe_masks(const DataJob& job, std::vector<ImageFile>& files, Dataset& dataset);

}  // namespace gputrain
