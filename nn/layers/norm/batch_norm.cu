// The CUDA kernels that compute a batch norm's statistics, and the sums of its gradient. The passes over the
// activations are shared with other layers, in nn/cuda/fused/scale_shift.cu.
#include "nn/cuda/primitives/channel_tiles.cuh"

namespace gputrain::nn::cuda {
namespace {

template <class T, int V>
__global__ __launch_bounds__(block_threads, ReductionGeometry::blocks_per_multiprocessor) void batch_stats(
    ChannelTiles<V> tiles, const Pack<T, V>* x, float* partials) {
  await_earlier_kernels();
  allow_next_kernel();
  TwoSums<V> sums;
  if (tiles.has_pack()) {
    const Pack<T, V> first_pixel = x[tiles.pack()];
    const auto origin = Pack<float, V>::of([&](int i) { return first_pixel[i]; });
    tiles.template for_each_pack<16 / sizeof(T), true>([&](auto index) { return x[index]; },
                                                       [&](auto /*index*/, const Pack<T, V>& values) {
#pragma unroll
                                                         for (int i = 0; i < V; ++i) {
                                                           const float offset = values[i] - origin[i];
                                                           sums.first[i] += offset;
                                                           sums.second[i] += offset * offset;
                                                         }
                                                       });
  }
  sums.store_block_totals(tiles, partials);
}

// Returns a channel's mean and biased variance from its two sums. `origin` is the pixel that was subtracted
// before summing, or null.
template <class T>
__device__ float2 stats_of(float2 sums, const T* origin, unsigned c, float pixels) {
  const float offset = sums.x / pixels;
  return {(origin != nullptr ? static_cast<float>(origin[c]) : 0) + offset,
          relu(sums.y / pixels - offset * offset)};
}

template <class T>
__global__ void weigh_stats(ColumnReduction columns, const float* partials, const T* origin, float pixels,
                            double share, double* terms) {
  await_earlier_kernels();
  const float2 sums = columns.totals<2>(partials);
  if (!columns.owns_total()) return;
  const unsigned c = columns.column();
  const auto [mean, variance] = stats_of(sums, origin, c, pixels);
  terms[c] = share * mean;
  terms[columns.count + c] = share * variance + share * mean * mean;
}

// The values that a batch norm has for each channel, and its constants.
struct NormChannels {
  const float *gamma, *beta;
  float *mean, *variance, *saved;
  float eps, share, pixels;
};

// In training, the statistics come either from `partials` or from the means `of_all_ranks`.
template <class T>
__global__ void finish_norm(ColumnReduction columns, const float* partials, const T* origin,
                            const double* of_all_ranks, NormChannels norm) {
  await_earlier_kernels();
  allow_next_kernel();
  const float2 sums = partials != nullptr ? columns.totals<2>(partials) : float2{};
  if (!columns.owns_total()) return;
  const unsigned c = columns.column();
  float mean, variance;
  if (partials != nullptr || of_all_ranks != nullptr) {
    const float2 stats = partials != nullptr
                             ? stats_of(sums, origin, c, norm.pixels)
                             : make_float2(of_all_ranks[c], relu(of_all_ranks[columns.count + c] -
                                                                 of_all_ranks[c] * of_all_ranks[c]));
    mean = stats.x;
    variance = stats.y;
    norm.mean[c] = mean * norm.share;
    norm.variance[c] = variance * (norm.share * norm.pixels / (norm.pixels - 1));
  } else {
    mean = norm.mean[c];
    variance = norm.variance[c];
  }
  const float inverse_std = 1 / sqrtf(variance + norm.eps);
  const float scale = norm.gamma[c] * inverse_std;
  norm.saved[BatchNorm::saved_mean * columns.count + c] = mean;
  norm.saved[BatchNorm::saved_inverse_std * columns.count + c] = inverse_std;
  norm.saved[BatchNorm::saved_scale * columns.count + c] = scale;
  norm.saved[BatchNorm::saved_shift * columns.count + c] = norm.beta[c] - mean * scale;
}

__global__ void finish_norm_grad(ColumnReduction columns, const float* partials, const float* saved,
                                 float pixels, float share, float* dgamma, float* dbeta,
                                 float* coefficients) {
  await_earlier_kernels();
  allow_next_kernel();
  const float2 sums = columns.totals<2>(partials);
  if (!columns.owns_total()) return;
  const unsigned c = columns.column();
  const float mean = saved[BatchNorm::saved_mean * columns.count + c];
  const float inverse_std = saved[BatchNorm::saved_inverse_std * columns.count + c];
  const float scale = saved[BatchNorm::saved_scale * columns.count + c];
  const float per_x = -scale * inverse_std * inverse_std * sums.y / pixels;
  dbeta[c] = sums.x * share;
  dgamma[c] = sums.y * inverse_std * share;
  coefficients[c] = scale;
  coefficients[columns.count + c] = per_x;
  coefficients[2 * columns.count + c] = -scale * sums.x / pixels - per_x * mean;
}

void launch_batch_stats(const BatchStats& op, const Context& ctx) {
  dispatch_tiles(op.x.type, op.x.shape, [&]<class T, int V>(ChannelTiles<V> tiles) {
    launch(batch_stats<T, V>, tiles.reduction_grid(op.partials), ctx, tiles, op.x, op.partials);
  });
}

void launch_weigh_stats(const WeighStats& op, const Context& ctx) {
  const ColumnReduction columns = ColumnReduction::of_partials(op.partials);
  const auto pixels = static_cast<double>(op.norm.x.shape.pixels());
  dispatch_type(op.norm.x.type, [&]<class T>() {
    launch(weigh_stats<T>, columns.grid(), ctx, columns, op.partials, op.norm.x, pixels,
           pixels / op.norm.pixels_of_all_ranks, op.terms);
  });
}

void launch_finish_norm(const FinishNorm& op, const Context& ctx) {
  const BatchNorm& norm = op.norm;
  const ColumnReduction columns{static_cast<unsigned>(op.partials.shape.w),
                                static_cast<unsigned>(norm.x.shape.c)};
  const NormChannels channels{ctx.data(norm.gamma), ctx.data(norm.beta),
                              ctx.data(norm.mean),  ctx.data(norm.variance),
                              ctx.data(norm.saved), norm.eps,
                              norm.share,           static_cast<float>(norm.pixels_measured())};
  const bool is_synchronized = norm.pixels_of_all_ranks > 0;
  dispatch_type(norm.x.type, [&]<class T>() {
    launch(finish_norm<T>, columns.grid(), ctx, columns, is_synchronized ? nullptr : ctx.data(op.partials),
           op.sums_are_shifted ? ctx.data<T>(norm.x) : nullptr,
           is_synchronized ? ctx.data<double>(op.partials) : nullptr, channels);
  });
}

void launch_finish_norm_grad(const FinishNormGrad& op, const Context& ctx) {
  const ColumnReduction columns = ColumnReduction::of_partials(op.partials);
  // An infinite number of pixels drops the terms that come from the batch's statistics.
  launch(finish_norm_grad, columns.grid(), ctx, columns, op.partials, op.saved,
         op.pixels > 0 ? static_cast<float>(op.pixels) : INFINITY, op.share, op.dgamma, op.dbeta,
         op.coefficients);
}

const Registration batch_norm_kernels([] {
  register_kernels(launch_batch_stats, launch_weigh_stats, launch_finish_norm, launch_finish_norm_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
