// Edits a picture in place. Each function does what its namesake in torchvision does to a Pillow image.
#pragma once

#include <array>
#include <span>

#include "nn/core/tensor.hpp"

namespace gputrain {

// Grey or interleaved RGB pixels, row by row.
struct Picture {
  nn::Shape shape;
  std::span<std::uint8_t> bytes;
};

// A factor of 1 changes nothing.
void adjust_brightness(const Picture& picture, float factor);
void adjust_contrast(const Picture& picture, float factor);
void adjust_saturation(const Picture& picture, float factor);
void adjust_sharpness(const Picture& picture, float factor);

void posterize(const Picture& picture, int bits);
void solarize(const Picture& picture, double threshold);
void autocontrast(const Picture& picture);
void equalize(const Picture& picture);

// The pixel at (x, y) becomes the one nearest to (m0 x + m1 y + m2, m3 x + m4 y + m5), or black if that lies
// outside.
void warp(const Picture& picture, const std::array<double, 6>& m);
// Turns the picture anticlockwise about its centre.
void rotate(const Picture& picture, double radians);

}  // namespace gputrain
