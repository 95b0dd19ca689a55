// Decodes WebP files with libwebp.
#include <gputrain/errors.hpp>
#include <webp/demux.h>

#include "runtime/kinds/pictures/decoders/decode.hpp"

namespace gputrain {

// The animation decoder also reads still images, as animations of one frame.
Image decode_webp(std::string_view bytes, const DecodeOptions& options) {
  constexpr const char* damaged = "it is a damaged or truncated WebP";
  const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
  int width = 0;
  int height = 0;
  if (WebPGetInfo(data.bytes, data.size, &width, &height) == 0) throw InputError(damaged);
  check_size(width, height, options);
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  std::uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) throw InputError(damaged);
  WebPChunkIterator exif{};
  WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif);
  const int orientation =
      parse_exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  WebPDemuxReleaseChunkIterator(&exif);
  return apply_orientation(flatten_alpha(width, height, rgba), orientation);
}

}  // namespace gputrain
