// Which sample fills each row of a batch, and how it is augmented: functions of seed, epoch and position.
#pragma once

#include <cstdint>

#include "nn/core/random.hpp"
#include "nn/core/tensor.hpp"

namespace gputrain::nn {

// Lives in device memory, so that a replayed step moves on by itself.
struct Clock {
  std::int64_t step = 0;
  std::int64_t rows_done = 0;  // by this rank's earlier passes of the step or validation
};

struct Augmentation {
  bool flip = false;
  int pad_crop = 0;
  int cutout = 0;
};

struct Sampling {
  std::uint64_t seed = 0;
  int samples = 0;
  int batch_size = 0;      // over all ranks. For validation, the whole set
  int begin = 0, end = 0;  // this rank's slice of the batch
  bool shuffle = false;
  Augmentation augmentation;
  int slot_rows =
      0;  // if not 0, the host has picked the samples, and stored them in order, so many at a time
};

// The label of a pixel that a crop brought in from outside the image.
constexpr int ignored_label = -1;

struct Draw {
  int sample;  // negative for a row that only pads the last validation batch
  RandomKey dropout;
  bool flip;
  int shift_y, shift_x;
  int hole_y, hole_x, hole_side;

  // The stored pixel that appears at (y, x), or a negative number for padding.
  GPUTRAIN_PORTABLE std::int64_t source_pixel(int y, int x, const Shape& shape) const {
    const int from_y = y + shift_y;
    const int from_x = (flip ? shape.w - 1 - x : x) + shift_x;
    if (sample < 0 || from_y < 0 || from_y >= shape.h || from_x < 0 || from_x >= shape.w) return -1;
    return (std::int64_t{sample} * shape.h + from_y) * shape.w + from_x;
  }

  GPUTRAIN_PORTABLE bool in_hole(int y, int x) const {
    return y >= hole_y && y < hole_y + hole_side && x >= hole_x && x < hole_x + hole_side;
  }

  // For a target without pixels, which stays as it is.
  GPUTRAIN_PORTABLE Draw unmoved() const { return {sample, dropout, false, 0, 0, 0, 0, 0}; }
};

GPUTRAIN_PORTABLE Draw draw(const Sampling& sampling, const Clock& clock, int row, const Shape& image) {
  const int place = sampling.begin + static_cast<int>(clock.rows_done) + row;
  if (place >= sampling.end) return {-1, {}, false, 0, 0, 0, 0, 0};
  const int steps_per_epoch = sampling.samples / sampling.batch_size;
  const std::int64_t epoch = clock.step / steps_per_epoch;
  const int position = static_cast<int>(clock.step - epoch * steps_per_epoch) * sampling.batch_size + place;
  const RandomKey order = random_key(sampling.seed, RandomUse::order).at(epoch);
  const RandomKey key = random_key(sampling.seed, RandomUse::sample).at(epoch).at(position);
  const int pad = sampling.augmentation.pad_crop;
  const int hole = sampling.augmentation.cutout;
  return {sampling.slot_rows > 0 ? (place - sampling.begin) % sampling.slot_rows
          : sampling.shuffle     ? shuffled(position, sampling.samples, order)
                                 : position,
          key.at(0),
          sampling.augmentation.flip && key.at(1).below(2) == 1,
          key.at(2).below(2 * pad + 1) - pad,
          key.at(3).below(2 * pad + 1) - pad,
          key.at(4).below(image.h) - hole / 2,
          key.at(5).below(image.w) - hole / 2,
          hole};
}

}  // namespace gputrain::nn
