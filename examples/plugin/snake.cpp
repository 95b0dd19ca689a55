// A plugin with the layer `snake` and the loss `huber`.
#include "snake.hpp"

#include <algorithm>
#include <stdexcept>

namespace {

using namespace gputrain::plugin;

Description describe_snake(const Shape& input, const Options& options) {
  const auto frequency = static_cast<float>(options.at("frequency"));
  if (frequency <= 0) throw std::invalid_argument("frequency must be positive");
  return {input, {{.name = "frequency", .shape = {input.c}, .constant = frequency}}};
}

void snake_forward(const LayerCall& call) {
  for (std::int64_t i = 0; i < call.input.size(); ++i)
    call.y[i] = snake(call.x[i], call.parameters[0][i % call.input.c]);
}

void snake_backward(const LayerCall& call) {
  std::fill_n(call.dparameters[0], call.input.c, 0);
  for (std::int64_t i = 0; i < call.input.size(); ++i) {
    const std::int64_t c = i % call.input.c;
    call.dx[i] = call.dy[i] * snake_by_x(call.x[i], call.parameters[0][c]);
    call.dparameters[0][c] += call.dy[i] * snake_by_a(call.x[i], call.parameters[0][c]);
  }
}

void huber_cpu(const LossCall& call) {
  const std::int64_t count = call.shape.size() / call.shape.n;
  for (int row = 0; row < call.shape.n; ++row)
    call.losses[row] =
        huber(call.output + row * count, call.targets + row * count, count, call.gradient + row * count);
}

Plugin make_plugin() {
  Plugin plugin{.name = "snake",
                .version = "1.0",
                .layers = {{"snake", {{"frequency", 1}}, describe_snake, {snake_forward, snake_backward}}},
                .losses = {{"huber", Loss::quantities, huber_cpu}}};
#ifdef SNAKE_HAS_CUDA
  plugin.layers[0].cuda = {snake_forward_cuda, snake_backward_cuda};
  plugin.losses[0].cuda = huber_cuda;
#endif
  return plugin;
}

}  // namespace

const Plugin* gputrain_plugin_1() {
  static const Plugin plugin = make_plugin();
  return &plugin;
}
