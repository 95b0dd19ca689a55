// Builds a model in code, trains it on arrays in memory until it is good enough, and predicts.
// Its argument names a GPU. Without one it uses the CPU.
#include <gputrain/gputrain.hpp>

#include <iostream>
#include <random>

int main(int argc, char** argv) try {
  const std::string device = argc > 1 ? argv[1] : "cpu";
  // Is a point inside the unit circle?
  constexpr int count = 4000;
  std::mt19937 random(0);
  std::uniform_real_distribution<float> coordinate(-1.25, 1.25);
  std::vector<float> points;
  std::vector<int> labels;
  for (int i = 0; i < count; ++i) {
    const float x = points.emplace_back(coordinate(random));
    const float y = points.emplace_back(coordinate(random));
    labels.push_back(x * x + y * y < 1 ? 1 : 0);
  }

  using namespace gputrain::layers;
  gputrain::Config config;
  config.set_layers({linear(32), relu(), linear(32), relu(), linear(automatic)})
      .set("devices", device == "cpu" ? "{cpu: 1}" : "{gpus: [" + device + "]}")
      .set("data.format", "host")
      .set("train", "{epochs: 500, batch_size: 64}");
  const auto is_good_enough = [](const gputrain::Event& event) {
    const auto* validation = std::get_if<gputrain::Validation>(&event);
    return validation != nullptr && validation->accuracy > 0.97;
  };
  const gputrain::HostData data{{{points.data(), {count, 2}}, {labels.data(), {count}}}};
  const gputrain::Summary summary = gputrain::train(config, {.stop_when = is_good_enough, .data = data});

  gputrain::Predictor predictor(summary.folder, device);
  for (const float x : {0.5F, 1.2F}) {
    const float point[] = {x, 0};
    float logits[2];
    predictor.run({point, {1, 2}}, {logits, {1, 2}});
    std::cout << "(" << x << ", 0) is " << (logits[1] > logits[0] ? "inside" : "outside") << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
