// drop_path: in training, zeroes each whole sample with the probability `rate`, and scales up the others. At
// the end of a residual branch, this is stochastic depth.
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer drop_path(float rate) {
  return {"drop_path", [rate](Builder& builder, const Value& input) -> Value {
            const int stream = builder.new_random_stream();
            if (!builder.options().training || rate == 0) return input;
            const Tensor y = builder.new_tensor(input.tensor.shape);
            builder.emit(single_step(input.tensor, y, {PointwiseStep::drop_path, rate, stream},
                                     builder.options().keys));
            return {y, input.form};
          }};
}

namespace {

Layer read_drop_path(LayerOptions& options) {
  return drop_path(options.number(LayerOptions::whole, rate_range));
}

const Registration drop_path_registration([] { register_layer("drop_path", read_drop_path); });

}  // namespace
}  // namespace gputrain::nn
