// Turns the layers and losses that a plugin describes into those of nn/. The plugin must stay loaded.
#pragma once

#include <gputrain/plugin.hpp>

#include "nn/layers/options.hpp"
#include "nn/objectives/sample_loss.hpp"

namespace gputrain {

nn::Layer read_plugin_layer(const plugin::Layer& layer, nn::LayerOptions& options);
nn::SampleLoss as_sample_loss(const plugin::Loss& loss);

}  // namespace gputrain
