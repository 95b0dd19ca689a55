// The CUDA kernels that exchange outputs and gradients with the program that embeds gputrain.
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T>
__global__ void export_output(Shape shape, const T* output, const float* normalization, float* host_output) {
  await_earlier_kernels();
  const std::int64_t index = thread_index();
  if (index >= shape.size()) return;
  const HostValue value(shape, index, normalization);
  host_output[value.nchw_index] = (static_cast<float>(output[index]) - value.shift) / value.scale;
}

template <class T>
__global__ void import_gradient(Shape shape, float share, const float* host_gradient,
                                const float* normalization, const OptimizerState* state, LossTotals* totals,
                                T* doutput) {
  await_earlier_kernels();
  const std::int64_t index = thread_index();
  if (index >= shape.size()) return;
  const HostValue value(shape, index, normalization);
  doutput[index] =
      static_cast<T>(host_gradient[value.nchw_index] / value.scale * (share * state->loss_scale));
  if (index == 0) *totals = {0, share};
}

void launch_export_output(const ExportOutput& op, const Context& ctx) {
  dispatch_type(op.output.type, [&]<class T>() {
    launch(export_output<T>, one_thread_each(op.output.size()), ctx, op.output.shape, op.output,
           op.normalization, op.host_output);
  });
}

void launch_import_gradient(const ImportGradient& op, const Context& ctx) {
  dispatch_type(op.doutput.type, [&]<class T>() {
    launch(import_gradient<T>, one_thread_each(op.doutput.size()), ctx, op.doutput.shape, op.share,
           op.host_gradient, op.normalization, op.state, op.totals, op.doutput);
  });
}

const Registration host_kernels([] { register_kernels(launch_export_output, launch_import_gradient); });

}  // namespace
}  // namespace gputrain::nn::cuda
