// A list of layers that run one after the other, like PyTorch's nn.Sequential, and repeat: such a list
// several times over, each time with parameters of its own.
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer sequential(std::vector<Layer> layers) {
  return {"sequential", [layers = std::move(layers)](Builder& builder, Value x) {
            for (std::size_t i = 0; i < layers.size(); ++i)
              x = builder.apply(std::to_string(i), layers[i], x);
            return x;
          }};
}

namespace {

Layer read_repeat(LayerOptions& options) {
  if (!options.is_map()) options.fail_as_not(LayerOptions::whole, "a map like {times: 4, layers: [...]}");
  options.allow({"times", "layers"});
  const int times = options.integer("times", depth_range);
  return {"repeat", [times, block = sequential(options.layers("layers"))](Builder& builder, Value x) {
            for (int i = 0; i < times; ++i) x = builder.apply(std::to_string(i), block, x);
            return x;
          }};
}

const Registration repeat_registration([] { register_layer("repeat", read_repeat); });

}  // namespace
}  // namespace gputrain::nn
