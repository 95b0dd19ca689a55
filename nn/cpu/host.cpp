// The exchange with the host program.
#include "nn/cpu/kernels.hpp"

namespace gputrain::nn::cpu {

void run(const GiveOutput& op, const Context& at) {
  at.threads->for_each(op.output.size(), 16, [&](std::int64_t i) {
    const HostValue value(op.output.shape, i, at.of(op.normalization));
    at.of(op.planar)[value.planar_index] = (at.of(op.output)[i] - value.shift) / value.scale;
  });
}

void run(const TakeGradient& op, const Context& at) {
  const float factor = op.share * at.of<OptimizerState>(op.state)->loss_scale;
  at.threads->for_each(op.doutput.size(), 16, [&](std::int64_t i) {
    const HostValue value(op.doutput.shape, i, at.of(op.normalization));
    at.of(op.doutput)[i] = at.of(op.planar)[value.planar_index] / value.scale * factor;
  });
  *at.of<LossTotals>(op.totals) = {0, op.share};
}

}  // namespace gputrain::nn::cpu
