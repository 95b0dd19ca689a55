// huber: half the squared error up to an error of 1, and a straight line beyond, as in PyTorch's HuberLoss.
#include "nn/objectives/elementwise.hpp"

namespace gputrain::nn {
namespace {

struct Huber {
  static GPUTRAIN_PORTABLE Sloped loss(float output, float target, float /*pos_weight*/) {
    const float error = output - target;
    // An error that is NaN takes the second branch, so that the gradient shows it too.
    return fabsf(error) > 1 ? Sloped{fabsf(error) - 0.5F, copysignf(1, error)}
                            : Sloped{0.5F * error * error, error};
  }
};

const Registration huber_registration([] { register_elementwise<Huber>({"huber", TargetKind::values}); });

}  // namespace
}  // namespace gputrain::nn
