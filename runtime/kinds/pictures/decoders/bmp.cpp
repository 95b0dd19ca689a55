// Decodes BMP files with stb_image, if the build found it.
#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include "runtime/base/build_info.hpp"
#include "runtime/kinds/pictures/decoders/decode.hpp"

#ifdef GPUTRAIN_HAS_STB
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#include <stb_image.h>

namespace gputrain {
namespace {

// stb_image takes whatever lies beyond the end of a file for zeros. This source notices when it does.
struct BmpSource {
  std::string_view rest;
  bool is_exhausted = false;

  static int read(void* self, char* to, int count) {
    auto& source = *static_cast<BmpSource*>(self);
    source.is_exhausted = source.rest.empty();
    const auto copied = static_cast<int>(source.rest.copy(to, count));
    skip(self, copied);
    return copied;
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<BmpSource*>(self)->rest;
    rest.remove_prefix(std::min<std::size_t>(count, rest.size()));
  }
  static int is_at_end(void* self) { return static_cast<BmpSource*>(self)->rest.empty() ? 1 : 0; }
};

}  // namespace

Image decode_bmp(std::string_view bytes, const DecodeOptions& options) {
  int width = 0;
  int height = 0;  // It is negative until the pixels are loaded, if the top row comes first.
  int channels = 0;
  if (stbi_info_from_memory(reinterpret_cast<const stbi_uc*>(bytes.data()), static_cast<int>(bytes.size()),
                            &width, &height, &channels) == 0)
    throw InputError("it is a damaged or run-length encoded BMP");
  check_size(width, std::abs(std::int64_t{height}), options);
  const stbi_io_callbacks callbacks{BmpSource::read, BmpSource::skip, BmpSource::is_at_end};
  BmpSource source{bytes};
  const std::unique_ptr<stbi_uc, void (*)(void*)> rgba(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, &channels, 4), stbi_image_free);
  if (!rgba) throw InputError(fmt::format("it is a damaged BMP: {}", stbi_failure_reason()));
  if (source.is_exhausted) throw InputError("it is truncated");
  return flatten_alpha(width, height, rgba.get());
}

}  // namespace gputrain
#else
gputrain::Image gputrain::decode_bmp(std::string_view /*bytes*/, const DecodeOptions& /*options*/) {
  throw InputError("it is a BMP, and this gputrain was built without stb; install that and build again");
}
#endif
