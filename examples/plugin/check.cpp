// Checks the plugin's gradients, and exits with 1 if one is wrong.
#include <gputrain/plugin_check.hpp>

#include <iostream>

int main() {
  const gputrain::plugin::Plugin& plugin = *gputrain_plugin_1();
  const gputrain::plugin::Shape shape{2, 3, 2, 5};
  const double of_layer = gradient_error(plugin.layers.front(), shape);
  const double of_loss = gradient_error(plugin.losses.front(), shape);
  std::cout << "snake: " << of_layer << "\nhuber: " << of_loss << '\n';
  return of_layer < 0.01 && of_loss < 0.01 ? 0 : 1;
}
