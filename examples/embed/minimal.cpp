// Trains what run.yaml describes.
#include <gputrain/gputrain.hpp>

#include <iostream>

int main() {
  const auto config = gputrain::Config::load("run.yaml");
  const auto summary = gputrain::train(config, {.on_event = gputrain::print_progress()});
  std::cout << (summary.folder / "model.safetensors").string() << '\n';
}
