// Makes samples from images: decodes a file, unless its pixels are at hand, and crops it.
#pragma once

#include <memory>

#include "runtime/data/sample_source.hpp"
#include "runtime/kinds/pictures/decoders/decode.hpp"
#include "runtime/kinds/pictures/image_files.hpp"

namespace gputrain {

// Returns the options that decode an image as the schema says.
DecodeOptions decode_options_for(const DataSchema& schema);
// Reads and decodes a file. Throws an InputError that names it, also if it has another size than its mask.
Image read_image(const fs::path& file, const DecodeOptions& options, const nn::Extent& mask = {0, 0});

// Returns the form in which the storage `packed` holds an image.
std::string pack_image(const Image& image);
struct PackedImages {
  std::string image, mask;
};
// Returns the storage `packed` if `packed` has one for each file, and otherwise `files`.
SharedMemory make_image_catalog(const std::vector<ImageFile>& files, std::vector<PackedImages> packed = {});

// Returns a reader for either storage. An image that is left out is black, and has the ignored label.
std::unique_ptr<SampleSource> open_images(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
