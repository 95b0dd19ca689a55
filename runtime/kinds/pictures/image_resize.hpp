// Crops and resizes decoded pictures.
#pragma once

#include "nn/core/random.hpp"
#include "runtime/formats/image.hpp"

namespace gputrain {

// Picks a crop as torchvision's RandomResizedCrop does.
CropBox random_box(int width, int height, nn::RandomKey key);
// resize_box and crop_centre write RGB pixels to `to`, filtered as Pillow's resize does.
void resize_box(const ImageView& from, const CropBox& box, const ImageRule& rule, std::uint8_t* to);
void crop_centre(const ImageView& from, const ImageRule& rule, std::uint8_t* to);

}  // namespace gputrain
