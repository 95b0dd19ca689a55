// Checks that the augmentations suit the data, and applies those that need a picture's bytes.
#pragma once

#include <span>

#include "nn/step/recipe.hpp"
#include "runtime/config/settings.hpp"

namespace gputrain {

// Throws InputError.
void check_augmentation(const Settings& settings, const nn::DataLayout& layout);

// Applies TrivialAugment and then colour jitter to a grey or RGB picture. `key` is that of its SampleDraw.
void augment_pixels(const PixelAugmentation& augment, nn::RandomKey key, const nn::Shape& shape,
                    std::span<std::uint8_t> pixels);

}  // namespace gputrain
