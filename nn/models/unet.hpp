// The U-Net of Ronneberger, Fischer and Brox (2015), with padded convolutions and batch norms.
#pragma once

#include "nn/layers/options.hpp"

namespace gputrain::nn {

Layer read_unet(LayerOptions& options);

}  // namespace gputrain::nn
