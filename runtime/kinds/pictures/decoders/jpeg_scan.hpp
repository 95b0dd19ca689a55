// Replaces libjpeg's Huffman decoder for baseline JPEGs, because that stage takes most of the decoding time.
// The replacement gives the same coefficients, and skips the blocks outside a crop several symbols at a time.
#pragma once

#include <memory>

struct jpeg_decompress_struct;  // NOLINT(readability-identifier-naming): libjpeg names it.

namespace gputrain {

// The decoder throws IrregularScan through libjpeg when the coded data is invalid. The caller must then
// decode the file again with libjpeg alone, which decides whether the file is usable.
struct IrregularScan {};

// Installs the decoder in `jpeg`, before its first row is read. The result must outlive the decoding. Only
// the pixel columns in [left, right) will be correct. Returns null and changes nothing if the file is not a
// single baseline scan without restart markers, or if the build lacks jpegint.h.
std::shared_ptr<void> install_scan(jpeg_decompress_struct& jpeg, int left, int right);

}  // namespace gputrain
