// Trains what run.yaml in the working folder describes.
#include <gputrain/gputrain.hpp>

#include <iostream>

int main() try {
  const auto config = gputrain::Config::load("run.yaml");
  std::cout << gputrain::train(config, {.on_event = gputrain::print_progress()}).folder.string() << '\n';
} catch (const gputrain::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
