// Tests that JpegScan's Huffman decoding gives the same pixels and errors as libjpeg's.
#include <gputrain/errors.hpp>
#include <gtest/gtest.h>

#include <cstdio>
#include <random>

// jpeglib.h must come after <cstdio>.
#include <jpeglib.h>

#include "runtime/kinds/pictures/decoders/decode.hpp"
#include "runtime/kinds/pictures/image_resize.hpp"

namespace gputrain {
namespace {

int random_int(std::mt19937& random, int min, int max) {
  return std::uniform_int_distribution(min, max)(random);
}

// Encodes a random image, with a random amount of noise, colour space, subsampling and kind of Huffman table.
std::string random_jpeg(std::mt19937& random) {
  jpeg_compress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  std::vector<unsigned char> file(1 << 20);
  unsigned char* start = file.data();
  unsigned long size = file.size();
  jpeg_mem_dest(&jpeg, &start, &size);
  jpeg.image_width = random_int(random, 1, 150);
  jpeg.image_height = random_int(random, 1, 100);
  jpeg.input_components = std::array{1, 3, 3, 4}[random_int(random, 0, 3)];
  jpeg.in_color_space = std::array{JCS_GRAYSCALE, JCS_UNKNOWN, JCS_RGB, JCS_CMYK}[jpeg.input_components - 1];
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, std::array{5, 50, 90, 100}[random_int(random, 0, 3)], TRUE);
  jpeg.comp_info[0].h_samp_factor = random_int(random, 1, 3);
  jpeg.comp_info[0].v_samp_factor = random_int(random, 1, 2);
  jpeg.optimize_coding = random_int(random, 0, 1);
  jpeg.restart_interval = random_int(random, 0, 9) == 0 ? 3 : 0;
  jpeg_start_compress(&jpeg, TRUE);
  const int noise = 1 << random_int(random, 0, 8);
  std::vector<JSAMPLE> values(std::size_t{jpeg.image_width} * jpeg.input_components);
  while (jpeg.next_scanline < jpeg.image_height) {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = i + jpeg.next_scanline + random() % noise;
    JSAMPROW row = values.data();
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  return {start, start + size};
}

std::string pixels_in(const Image& image, const CropBox& box) {
  std::string pixels;
  for (int y = box.top; y < box.top + box.height; ++y)
    pixels.append(image.at(y, box.left), image.at(y, box.left + box.width));
  return pixels;
}

// Returns the pixels of a random crop, or the error message if decoding fails.
std::string decode_crop(const std::string& file, nn::RandomKey key, bool libjpeg_only) try {
  const auto select_crop = [&](int width, int height) { return random_box(width, height, key); };
  const Image image = decode_image(file, {key.below(3) * 12, select_crop, 1 << 18, libjpeg_only});
  return pixels_in(image, select_crop(image.width, image.height));
} catch (const InputError& error) {
  return std::string("error: ") + error.what();
}

TEST(JpegScan, GivesThePixelsOfLibjpeg) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const std::string file = random_jpeg(random);
    const nn::RandomKey key = nn::RandomKey{}.at(seed);
    const std::string expected = decode_crop(file, key, true);
    ASSERT_FALSE(expected.starts_with("error: ")) << expected;
    ASSERT_TRUE(decode_crop(file, key, false) == expected) << "seed " << seed;
  }
}

TEST(Jpeg, ACropHasThePixelsOfTheWholeImage) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const std::string file = random_jpeg(random);
    const Image whole = decode_image(file);
    const CropBox box = random_box(whole.width, whole.height, nn::RandomKey{}.at(seed));
    const Image part =
        decode_image(file, {.select_crop = [&](int /*width*/, int /*height*/) { return box; }});
    ASSERT_TRUE(pixels_in(part, box) == pixels_in(whole, box)) << "seed " << seed;
  }
}

TEST(JpegScan, TreatsDamagedFilesAsLibjpegDoes) {
  for (unsigned seed = 0; seed < 600; ++seed) {
    std::mt19937 random(seed);
    std::string file = random_jpeg(random);
    const std::size_t at = random() % file.size();
    if (seed % 3 == 0)
      file.erase(at, seed % 2 == 0 ? file.size() : 40);
    else
      file[at] = static_cast<char>(random());
    const nn::RandomKey key = nn::RandomKey{}.at(seed);
    ASSERT_TRUE(decode_crop(file, key, false) == decode_crop(file, key, true)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace gputrain
