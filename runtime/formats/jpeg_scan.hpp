// Huffman decoding for plain JPEGs, in place of libjpeg's, where most of a picture's time would go. It gives
// the same coefficients, and passes over the blocks outside a crop several codes at a time.
#pragma once

#include <memory>

struct jpeg_decompress_struct;  // NOLINT(readability-identifier-naming): libjpeg's

namespace gputrain {

// Thrown through libjpeg, whose own decoder then has to read the picture again and judge it.
struct IrregularScan {};

class JpegScan {
 public:
  // Call it before the first row is read. Only the pixel columns in [left, right) will be right. Null, and
  // libjpeg is left alone, if the picture is of another kind or libjpeg's headers do not allow for this.
  static std::unique_ptr<JpegScan> take_over(jpeg_decompress_struct& jpeg, int left, int right);

  virtual ~JpegScan() = default;
};

}  // namespace gputrain
