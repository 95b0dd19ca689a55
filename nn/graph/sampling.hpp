// Decides which sample fills each row of a batch, and how it is augmented. Both are pure functions of the
// seed, the epoch and the position in the epoch.
#pragma once

#include <cstdint>

#include "nn/core/random.hpp"
#include "nn/core/tensor.hpp"

namespace gputrain::nn {

// How far a rank has come through its data. It lives in device memory, so that a replayed step advances by
// itself.
struct Cursor {
  std::int64_t step = 0;
  std::int64_t rows_done = 0;  // Rows that this rank has loaded so far in this step or validation.
};

struct Augmentation {
  bool flip = false;            // Mirrors half of the pictures from left to right.
  int pad_crop = 0;             // Shifts each picture by up to this many pixels along each axis.
  int cutout = 0;               // Blanks a square with this side.
  bool vflip = false;           // Turns half of the pictures upside down.
  bool rotate90 = false;        // Turns each square picture by a random number of quarters.
  float mixup = 0, cutmix = 0;  // The parameters of their Beta distributions, or 0.

  bool moves_pixels() const { return flip || vflip || rotate90 || pad_crop > 0; }
  bool mixes() const { return mixup > 0 || cutmix > 0; }
};

struct Sampling {
  std::uint64_t seed = 0;
  int samples = 0;
  int batch_size = 0;  // Rows over all ranks. A validation treats its whole set as one batch.
  // This rank's rows of the batch. If samples are mixed, they include the neighbour of its last row. The row
  // after the batch's last is its first.
  int begin = 0, end = 0;
  bool shuffle = false;
  Augmentation augmentation;
  // Zero if all samples are on the device. Otherwise the host picks the samples and uploads them in order,
  // this many at a time.
  int staged_rows = 0;
};

// The loss skips this label. Unlabelled samples have it, as do pixels that a crop brings in from outside.
constexpr int ignored_label = -1;

// The random choices for one row of a batch.
struct SampleDraw {
  int sample;     // Negative for a row that only pads the last validation batch.
  RandomKey key;  // Seeds the row's further choices, such as dropout masks.
  bool flip;
  int shift_y, shift_x;
  int cutout_y, cutout_x, cutout_side;
  bool vflip = false;
  int quarter_turns = 0;

  // Returns the index of the stored pixel that appears at (y, x), or a negative number for padding.
  GPUTRAIN_PORTABLE std::int64_t source_pixel(int y, int x, const Shape& shape) const {
    for (int turn = 0; turn < quarter_turns; ++turn) {
      const int row = y;
      y = x;
      x = shape.w - 1 - row;
    }
    const int from_y = (vflip ? shape.h - 1 - y : y) + shift_y;
    const int from_x = (flip ? shape.w - 1 - x : x) + shift_x;
    if (sample < 0 || from_y < 0 || from_y >= shape.h || from_x < 0 || from_x >= shape.w) return -1;
    return (std::int64_t{sample} * shape.h + from_y) * shape.w + from_x;
  }

  GPUTRAIN_PORTABLE bool in_cutout(int y, int x) const {
    return y >= cutout_y && y < cutout_y + cutout_side && x >= cutout_x && x < cutout_x + cutout_side;
  }

  // A target that is not an image is loaded with this draw, since it must not move with the input.
  GPUTRAIN_PORTABLE SampleDraw without_augmentation() const { return {sample, key, false, 0, 0, 0, 0, 0}; }
};

GPUTRAIN_PORTABLE SampleDraw draw_sample(const Sampling& sampling, const Cursor& cursor, int row,
                                         const Shape& image) {
  const int batch_row = sampling.begin + static_cast<int>(cursor.rows_done) + row;
  if (batch_row >= sampling.end) return {-1, {}, false, 0, 0, 0, 0, 0};
  const int steps_per_epoch = sampling.samples / sampling.batch_size;
  const std::int64_t epoch = cursor.step / steps_per_epoch;
  const int position = static_cast<int>(cursor.step - epoch * steps_per_epoch) * sampling.batch_size +
                       batch_row % sampling.batch_size;
  const RandomKey order = random_key(sampling.seed, RandomUse::order).at(epoch);
  const RandomKey key = random_key(sampling.seed, RandomUse::sample).at(epoch).at(position);
  const int pad = sampling.augmentation.pad_crop;
  const int cutout = sampling.augmentation.cutout;
  return {sampling.staged_rows > 0 ? (batch_row - sampling.begin) % sampling.staged_rows
          : sampling.shuffle       ? shuffled(position, sampling.samples, order)
                                   : position,
          key.at(0),
          sampling.augmentation.flip && key.at(1).below(2) == 1,
          key.at(2).below(2 * pad + 1) - pad,
          key.at(3).below(2 * pad + 1) - pad,
          key.at(4).below(image.h) - cutout / 2,
          key.at(5).below(image.w) - cutout / 2,
          cutout,
          sampling.augmentation.vflip && key.at(6).below(2) == 1,
          sampling.augmentation.rotate90 ? key.at(7).below(4) : 0};
}

}  // namespace gputrain::nn
