// The exchange with the host program.
#include "nn/cuda/kernels/common.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T>
__global__ void give_output(Shape shape, const T* output, const float* normalization, float* planar) {
  await_earlier_kernels();
  const unsigned index = thread_index();
  if (index >= shape.size()) return;
  const HostValue value(shape, index, normalization);
  planar[value.planar_index] = (static_cast<float>(output[index]) - value.shift) / value.scale;
}

template <class T>
__global__ void take_gradient(Shape shape, float share, const float* planar, const float* normalization,
                              const OptimizerState* state, LossTotals* totals, T* doutput) {
  await_earlier_kernels();
  const unsigned index = thread_index();
  if (index >= shape.size()) return;
  const HostValue value(shape, index, normalization);
  doutput[index] = static_cast<T>(planar[value.planar_index] / value.scale * (share * state->loss_scale));
  if (index == 0) *totals = {0, share};
}

}  // namespace

void launch(const GiveOutput& op, const Context& at) {
  for_type(op.output.type, [&]<class T>() {
    start(give_output<T>, one_thread_each(op.output.size()), at.stream, op.output.shape, at.of<T>(op.output),
          at.of(op.normalization), at.of(op.planar));
  });
}

void launch(const TakeGradient& op, const Context& at) {
  for_type(op.doutput.type, [&]<class T>() {
    start(take_gradient<T>, one_thread_each(op.doutput.size()), at.stream, op.doutput.shape, op.share,
          at.of(op.planar), at.of(op.normalization), at.of<OptimizerState>(op.state),
          at.of<LossTotals>(op.totals), at.of<T>(op.doutput));
  });
}

}  // namespace gputrain::nn::cuda
