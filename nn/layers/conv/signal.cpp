// conv1d, max_pool1d and avg_pool1d: their namesakes for images, on a signal, which is an image of one row.
#include <fmt/format.h>

#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {
namespace {

constexpr Range side_range{1, max_window_side};
constexpr Range padding_range{0, max_window_side};

Layer on_signals(const char* kind, const Layer& layer) {
  return {kind, [=](Builder& builder, const Value& input) {
            if (builder.require_image(input).shape.h > 1)
              builder.fail(fmt::format(
                  "{} needs a signal, but its input is an image of {}\nset data.layout to ncl or nlc", kind,
                  format_dims(input.dims())));
            return layer.forward(builder, input);
          }};
}

Layer read_conv1d(LayerOptions& options) {
  if (!options.is_map()) options.fail_as_not(LayerOptions::whole, "a map like {channels: 32, kernel: 5}");
  options.allow({"channels", "kernel", "stride", "padding", "dilation", "groups", "bias"});
  return on_signals("conv1d", conv({.channels = options.width("channels"),
                                    .window = {{1, options.integer("kernel", side_range)},
                                               {1, options.integer("stride", side_range, 1)},
                                               {0, options.integer("padding", padding_range, 0)},
                                               {1, options.integer("dilation", side_range, 1)}},
                                    .groups = options.integer("groups", width_range, 1),
                                    .bias = options.flag("bias", true),
                                    .is_1d = true}));
}

Window read_pool1d_window(LayerOptions& options) {
  options.allow({"kernel", "stride", "padding"}, "kernel");
  const int kernel = options.integer("kernel", side_range);
  const Window window{{1, kernel},
                      {1, options.integer("stride", side_range, kernel)},
                      {0, options.integer("padding", padding_range, 0)}};
  if (2 * window.padding.w > kernel) options.fail("padding", "must be at most half the kernel");
  return window;
}

const Registration signal_registration([] {
  register_layer("conv1d", read_conv1d);
  register_layer("max_pool1d", [](LayerOptions& options) {
    return on_signals("max_pool1d", max_pool(read_pool1d_window(options)));
  });
  register_layer("avg_pool1d", [](LayerOptions& options) {
    return on_signals("avg_pool1d", avg_pool(read_pool1d_window(options)));
  });
});

}  // namespace
}  // namespace gputrain::nn
