// l1: the absolute error.
#include "nn/objectives/elementwise.hpp"

namespace gputrain::nn {
namespace {

struct AbsoluteError {
  static GPUTRAIN_PORTABLE Sloped loss(float output, float target, float /*pos_weight*/) {
    const float error = output - target;
    return {fabsf(error), error == 0 ? 0 : copysignf(1, error)};
  }
};

const Registration l1_registration([] { register_elementwise<AbsoluteError>({"l1", TargetKind::values}); });

}  // namespace
}  // namespace gputrain::nn
