// bce: the binary cross-entropy of each label's logit.
#include "nn/objectives/elementwise.hpp"

namespace gputrain::nn {
namespace {

struct BinaryCrossEntropy {
  static GPUTRAIN_PORTABLE Sloped loss(float output, float target, float pos_weight) {
    const float tail = log1pf(expf(-fabsf(output)));
    const float extra = (pos_weight - 1) * target;
    return {relu(output) - output * target + tail + extra * (relu(-output) + tail),
            sigmoid(output) - target - extra * sigmoid(-output)};
  }
};

const Registration bce_registration([] {
  register_elementwise<BinaryCrossEntropy>({"bce", TargetKind::labels, {"pos_weight"}});
});

}  // namespace
}  // namespace gputrain::nn
