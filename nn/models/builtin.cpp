#include "nn/models/builtin.hpp"

#include <algorithm>

#include "nn/layers/layers.hpp"
#include "nn/models/resnet.hpp"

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

}  // namespace

const std::vector<BuiltinModel>& builtin_models() {
  constexpr Shape mnist{1, 28, 28, 1};
  constexpr Shape cifar{1, 32, 32, 3};
  constexpr Shape imagenet{1, 224, 224, 3};
  static const std::vector<BuiltinModel> models{
      {"mlp", mlp(), mnist, 10},
      {"lenet", lenet(), mnist, 10},
      {"resnet9", resnet9(), cifar, 10},
      {"resnet18", resnet(ResnetBlock::basic, {2, 2, 2, 2}), imagenet, 1000},
      {"resnet34", resnet(ResnetBlock::basic, {3, 4, 6, 3}), imagenet, 1000},
      {"resnet50", resnet(ResnetBlock::bottleneck, {3, 4, 6, 3}), imagenet, 1000},
  };
  return models;
}

std::vector<std::string> builtin_model_names() {
  std::vector<std::string> names;
  for (const BuiltinModel& model : builtin_models()) names.push_back(model.name);
  return names;
}

const BuiltinModel& builtin_model(const std::string& name) {
  const auto found = std::ranges::find(builtin_models(), name, &BuiltinModel::name);
  if (found == builtin_models().end()) throw std::invalid_argument("no built-in model is called " + name);
  return *found;
}

}  // namespace gputrain::nn
