// The random augmentations that edit a picture's bytes in place.
#pragma once

#include <span>

#include "nn/core/random.hpp"
#include "nn/core/tensor.hpp"

namespace gputrain {

// Grey or interleaved RGB pixels, row by row.
struct Picture {
  nn::Shape shape;
  std::span<std::uint8_t> bytes;
};

// This is torchvision's TrivialAugmentWide: one of 14 edits, at one of 31 strengths, in either direction.
void trivial_augment(const Picture& picture, nn::RandomKey key);
// Changes the brightness, the contrast and the saturation in a random order, as timm's color_jitter does.
void jitter_colours(const Picture& picture, float amount, nn::RandomKey key);

}  // namespace gputrain
