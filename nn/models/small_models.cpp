// The small models of the examples and benchmarks, which have no options.
#include "nn/layers/layers.hpp"
#include "nn/models/builtin.hpp"

namespace gputrain::nn {
namespace {

constexpr Width as_many_as_targets = std::nullopt;

Layer mlp() {
  return sequential({flatten(), linear(512), relu(), linear(256), relu(), linear(as_many_as_targets)});
}

Layer lenet() {
  const Window window = Window::square(5, /*stride=*/1, /*padding=*/2);
  const Layer pool = max_pool(Window::square(2, /*stride=*/2));
  return sequential({conv({32, window}), relu(), pool, conv({64, window}), relu(), pool, flatten(),
                     linear(1024), relu(), linear(as_many_as_targets)});
}

Layer resnet9() {
  const auto unit = [](int channels) {
    return sequential(
        {conv(
             {.channels = channels, .window = Window::square(3, /*stride=*/1, /*padding=*/1), .bias = false}),
         batch_norm(), relu()});
  };
  const Layer pool = max_pool(Window::square(2, /*stride=*/2));
  return sequential({unit(64), unit(128), pool, residual({unit(128), unit(128)}), unit(256), pool, unit(512),
                     pool, residual({unit(512), unit(512)}), global_avg_pool(), flatten(),
                     linear(as_many_as_targets)});
}

const Registration small_models_registration([] {
  const auto add = [](const char* name, Layer (*build)(), const Shape& input) {
    model_table().add(
        name, {[build](LayerOptions& /*none*/) { return build(); }, {}, input, 10, /*has_options=*/false});
  };
  add("mlp", mlp, {1, 28, 28, 1});
  add("lenet", lenet, {1, 28, 28, 1});
  add("resnet9", resnet9, {1, 32, 32, 3});
});

}  // namespace
}  // namespace gputrain::nn
