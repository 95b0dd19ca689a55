// The CUDA kernel of the cross-entropy. wide_cross_entropy.cu has the one for thousands of classes.
#include "nn/objectives/pixel_loss.cuh"

namespace gputrain::nn::cuda {
namespace {

struct CrossEntropy {
  template <class T>
  __device__ static bool is_ignored(const LossInputs<T>& in, Index pixel) {
    return in.labels != nullptr ? in.labels[pixel] == ignored_label : isnan(in.target_at(pixel, 0));
  }

  template <class T, class Store>
  __device__ static void add(const LossInputs<T>& in, Index pixel, const Lanes& lanes, Store store,
                             LossTotals& totals) {
    const int label = in.labels != nullptr ? in.labels[pixel] : 0;
    const auto target_of = [&](int c) {
      return smoothed_target(in.labels != nullptr ? static_cast<float>(c == label) : in.target_at(pixel, c),
                             in.smoothing, in.channels, in.weight_of(c));
    };
    float largest = -INFINITY;
    for (int c = lanes.index(); c < in.channels; c += lanes.count)
      largest = fmaxf(largest, in.output_at(pixel, c));
    largest = lanes.reduce(largest, [](float a, float b) { return fmaxf(a, b); });
    float exp_sum = 0;
    float target_sum = 0;
    for (int c = lanes.index(); c < in.channels; c += lanes.count) {
      exp_sum += expf(in.output_at(pixel, c) - largest);
      target_sum += target_of(c);
    }
    const float log_sum = logf(lanes.sum(exp_sum));
    target_sum = lanes.sum(target_sum);
    LossTotals own{0, lanes.index() != 0 ? 0 : in.labels != nullptr ? in.weight_of(label) : 1};
    for (int c = lanes.index(); c < in.channels; c += lanes.count) {
      const float log_probability = in.output_at(pixel, c) - largest - log_sum;
      own.loss -= target_of(c) * log_probability;
      store(c, target_sum * expf(log_probability) - target_of(c));
    }
    totals = AddTotals{}(totals, own);
  }
};

const Registration cross_entropy_kernels([] {
  register_kernel("cross_entropy", launch_pixel_loss<CrossEntropy>);
});

}  // namespace
}  // namespace gputrain::nn::cuda
