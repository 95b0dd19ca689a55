// Reads data.augment, checks that it suits the data, and applies the part of it that needs a picture's bytes.
// The training step applies the rest. Every function throws InputError.
#pragma once

#include "runtime/data/kind.hpp"

namespace gputrain {

// The augmentations that the CPU applies to a grey or RGB picture.
struct PixelAugmentation {
  float color_jitter = 0;
  bool trivial = false;

  explicit operator bool() const { return color_jitter > 0 || trivial; }
};

// Sets data.augment, and returns the rest.
PixelAugmentation read_augmentation(const Value& augment, DataSettings& data);

// Checks all augmentations, and has the data's reader apply `of_pixels`.
void use_augmentation(const DataJob& job, const PixelAugmentation& of_pixels, DataDescription& data);

// Returns a reader that applies `of_pixels`. It reads with `open`, unless the storage is `samples`.
std::unique_ptr<SampleSource> open_augmented(const DataDescription& data, const SharedMemory& memory,
                                             decltype(DataKind::open) open);

}  // namespace gputrain
