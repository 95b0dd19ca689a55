// A list of layers that run one after the other, like PyTorch's nn.Sequential.
#include "nn/layers/layers.hpp"

namespace gputrain::nn {

Layer sequential(std::vector<Layer> layers) {
  return {"sequential", [layers = std::move(layers)](Builder& builder, Value x) {
            for (std::size_t i = 0; i < layers.size(); ++i)
              x = builder.apply(std::to_string(i), layers[i], x);
            return x;
          }};
}

}  // namespace gputrain::nn
