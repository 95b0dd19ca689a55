// mse: the squared error.
#include "nn/objectives/elementwise.hpp"

namespace gputrain::nn {
namespace {

struct SquaredError {
  static GPUTRAIN_PORTABLE Sloped loss(float output, float target, float /*pos_weight*/) {
    const float error = output - target;
    return {error * error, 2 * error};
  }
};

const Registration mse_registration([] { register_elementwise<SquaredError>({"mse", TargetKind::values}); });

}  // namespace
}  // namespace gputrain::nn
