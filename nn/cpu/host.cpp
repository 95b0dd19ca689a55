// The CPU kernels that exchange outputs and gradients with the program that embeds gputrain.
#include "nn/cpu/kernel.hpp"

namespace gputrain::nn::cpu {
namespace {

void export_output(const ExportOutput& op, const Context& ctx) {
  const Shape& shape = op.output.shape;
  const float* normalization = ctx.data(op.normalization);
  // Without pixels the order stays, and a long row can be vectorised.
  if (!shape.is_spatial()) {
    return ctx.fill_by_channel(op.host_output, [=, output = ctx.data(op.output)](std::int64_t i, int c) {
      return normalization == nullptr ? output[i]
                                      : (output[i] - normalization[shape.c + c]) / normalization[c];
    });
  }
  ctx.parallel_for(shape.size(), 16, [&](std::int64_t i) {
    const HostValue value(shape, i, normalization);
    ctx.data(op.host_output)[value.nchw_index] = (ctx.data(op.output)[i] - value.shift) / value.scale;
  });
}

void import_gradient(const ImportGradient& op, const Context& ctx) {
  const float factor = op.share * ctx.data<OptimizerState>(op.state)->loss_scale;
  ctx.parallel_for(op.doutput.size(), 16, [&](std::int64_t i) {
    const HostValue value(op.doutput.shape, i, ctx.data(op.normalization));
    ctx.data(op.doutput)[i] = ctx.data(op.host_gradient)[value.nchw_index] / value.scale * factor;
  });
  *ctx.data<LossTotals>(op.totals) = {0, op.share};
}

const Registration host_kernels([] { register_kernels(export_output, import_gradient); });

}  // namespace
}  // namespace gputrain::nn::cpu
