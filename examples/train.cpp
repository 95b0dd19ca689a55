// Trains from a config file, as a C++ application would.
#include <gputrain/gputrain.hpp>

#include <iostream>

int main(int argc, char** argv) try {
  const auto show = [](const gputrain::Event& event) {
    if (const auto* validation = std::get_if<gputrain::Validation>(&event)) {
      std::cout << "epoch " << validation->epoch << ": loss " << validation->loss << '\n';
    }
  };
  const auto config = gputrain::Config::load(argc > 1 ? argv[1] : "configs/fashion-mlp.yaml");
  const gputrain::Summary summary = gputrain::train(config, {.on_event = show});
  std::cout << "weights: " << (summary.folder / "model.safetensors").string() << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
