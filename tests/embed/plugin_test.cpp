// The example plugin in a host's own process, and the helper that checks gradients.
#include <gputrain/plugin_check.hpp>

#include "tests/embed/host_fixture.hpp"

namespace gputrain {
namespace {

using Plugins = HostTest;

TEST_F(Plugins, ServeARankAndAPredictor) {
  config.set_layers({layers::conv({8, 1}), Layer{"snake"}, layers::conv({layers::automatic, 1})})
      .set_text("model.plugins", SNAKE_LIBRARY)
      .set("train.loss", "huber");
  Rank rank(config, "cpu");
  step(rank, 12);
  rank.save(path("own.safetensors"));
  train(config, {.data = arrays()});
  EXPECT_TRUE(contents_of(path("own.safetensors")) == contents_of(path("run/model.safetensors")));
  EXPECT_LT(distance(outputs_of(Predictor(path("run"), "cpu", {SNAKE_LIBRARY})), outputs_of(rank)), 1e-6);
  EXPECT_THAT(message_of<InputError>([&] { const Predictor without(path("run"), "cpu"); }),
              HasSubstr("the plugin snake 1.0"));
}

TEST(GradientCheck, PassesRightGradientsAndFailsWrongOnes) {
  const plugin::Shape shape{2, 3, 2, 5};
  plugin::Layer layer = gputrain_plugin_1()->layers.front();
  plugin::Loss loss = gputrain_plugin_1()->losses.front();
  EXPECT_LT(gradient_error(layer, shape), 0.01);
  EXPECT_LT(gradient_error(loss, shape), 0.01);
  layer.cpu.backward = [](const plugin::LayerCall& call) {
    gputrain_plugin_1()->layers.front().cpu.backward(call);
    call.dparameters[0][4] = 0;
  };
  loss.cpu = [](const plugin::LossCall& call) {
    gputrain_plugin_1()->losses.front().cpu(call);
    call.gradient[7] *= -1;
  };
  EXPECT_GT(gradient_error(layer, shape), 0.01);
  EXPECT_GT(gradient_error(loss, shape), 0.01);
}

}  // namespace
}  // namespace gputrain
