// The CUDA kernels of layer_norm. A group of neighbouring lanes shares one pixel. It reads the pixel twice,
// the second time from the cache, so any number of channels fits.
#include "nn/cuda/channel_tiles.cuh"

namespace gputrain::nn::cuda {
namespace {

struct LaneGroups {
  Index pixels;
  unsigned packs, lanes;  // For one pixel. The lanes are a power of two.
  float per_channel;      // One over the number of channels.

  static LaneGroups of(const Shape& shape, int pack) {
    const unsigned packs = shape.c / pack;
    return {Index(shape.pixels()), packs, std::clamp(std::bit_floor(packs / 3), 1U, 32U), 1.0F / shape.c};
  }
  Grid grid() const {
    return {static_cast<unsigned>(ceil_div<Index>(pixels, block_threads / lanes)),
            {lanes, block_threads / lanes}};
  }

  // A group past the end repeats the last pixel, since every lane of a warp must take part in a shuffle.
  __device__ Index pixel() const { return min(Index{blockIdx.x} * blockDim.y + threadIdx.y, pixels - 1); }

  template <class Visit>
  __device__ void for_each_pack(Visit visit) const {
#pragma unroll 3
    for (unsigned pack = threadIdx.x; pack < packs; pack += lanes) visit(pack);
  }

  // Turns the lanes' sums into the mean over the pixel.
  __device__ float mean(float sum) const {
    for (unsigned distance = lanes / 2; distance > 0; distance /= 2)
      sum += __shfl_xor_sync(full_warp_mask, sum, distance);
    return sum * per_channel;
  }
};

template <class T, int V>
__global__ void layer_norm(LaneGroups groups, const Pack<T, V>* x, const Pack<float, V>* weight,
                           const Pack<float, V>* bias, float eps, float2* moments, Pack<T, V>* y) {
  await_earlier_kernels();
  x += groups.pixel() * groups.packs;
  y += groups.pixel() * groups.packs;
  const float origin = x[0][0];  // Subtracting one of the values avoids cancellation.
  float sum = 0, squares = 0;
  groups.for_each_pack([&](unsigned pack) {
    const Pack<T, V> values = x[pack];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      sum += values[i] - origin;
      squares += (values[i] - origin) * (values[i] - origin);
    }
  });
  const float offset = groups.mean(sum);
  const float mean = origin + offset;
  const float inverse_std = rsqrtf(relu(groups.mean(squares) - offset * offset) + eps);
  if (threadIdx.x == 0) moments[groups.pixel()] = {mean, inverse_std};
  groups.for_each_pack([&](unsigned pack) {
    const Pack<T, V> values = x[pack];
    const Pack<float, V> scale = weight[pack], shift = bias[pack];
    y[pack] = Pack<T, V>::of([&](int i) { return (values[i] - mean) * inverse_std * scale[i] + shift[i]; });
  });
}

template <class T, int V>
__global__ void layer_norm_input_grad(LaneGroups groups, const Pack<T, V>* x, const Pack<T, V>* dy,
                                      const Pack<float, V>* weight, const float2* moments, Pack<T, V>* dx) {
  await_earlier_kernels();
  const Index start = groups.pixel() * groups.packs;
  const float2 own = moments[groups.pixel()];
  struct Terms {
    Pack<float, V> z, dz;
  };
  const auto terms_at = [&](unsigned pack) {
    const Pack<T, V> values = x[start + pack], gradient = dy[start + pack];
    const Pack<float, V> scale = weight[pack];
    return Terms{Pack<float, V>::of([&](int i) { return (values[i] - own.x) * own.y; }),
                 Pack<float, V>::of([&](int i) { return gradient[i] * scale[i]; })};
  };
  float sum_dz = 0, sum_dz_z = 0;
  groups.for_each_pack([&](unsigned pack) {
    const Terms terms = terms_at(pack);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      sum_dz += terms.dz[i];
      sum_dz_z += terms.dz[i] * terms.z[i];
    }
  });
  const float mean_dz = groups.mean(sum_dz);
  const float mean_dz_z = groups.mean(sum_dz_z);
  groups.for_each_pack([&](unsigned pack) {
    const Terms terms = terms_at(pack);
    dx[start + pack] =
        Pack<T, V>::of([&](int i) { return (terms.dz[i] - mean_dz - terms.z[i] * mean_dz_z) * own.y; });
  });
}

template <class T, int V>
__global__ __launch_bounds__(
    block_threads, ReductionGeometry::blocks_per_multiprocessor) void layer_norm_sums(ChannelTiles<V> tiles,
                                                                                      const Pack<T, V>* x,
                                                                                      const Pack<T, V>* dy,
                                                                                      const float2* moments,
                                                                                      float* partials) {
  await_earlier_kernels();
  struct Loaded {
    Pack<T, V> x, dy;
    float2 moments;
  };
  TwoSums<V> sums;
  if (tiles.has_pack()) {
    tiles.template for_each_pack<8 / sizeof(T), true>(
        [&](auto index) {
          return Loaded{x[index], dy[index], moments[index / tiles.packs]};
        },
        [&](auto /*index*/, const Loaded& in) {
#pragma unroll
          for (int i = 0; i < V; ++i) {
            sums.first[i] += in.dy[i];
            sums.second[i] += in.dy[i] * (in.x[i] - in.moments.x) * in.moments.y;
          }
        });
  }
  sums.store_block_totals(tiles, partials);
}

__global__ void finish_layer_norm_sums(ColumnReduction columns, const float* partials, float* dbias,
                                       float* dweight) {
  await_earlier_kernels();
  const float2 sums = columns.totals<2>(partials);
  if (!columns.owns_total()) return;
  dbias[columns.column()] = sums.x;
  dweight[columns.column()] = sums.y;
}

void launch_layer_norm(const CustomOp& op, const Context& ctx) {
  dispatch_pack(op["x"].type, op["x"].shape.c, [&]<class T, int V>() {
    const LaneGroups groups = LaneGroups::of(op["x"].shape, V);
    launch(layer_norm<T, V>, groups.grid(), ctx.stream, groups, ctx.data<Pack<T, V>>(op["x"]),
           ctx.data<Pack<float, V>>(op["weight"]), ctx.data<Pack<float, V>>(op["bias"]),
           op.attribute<float>("eps"), ctx.data<float2>(op["moments"]), ctx.data<Pack<T, V>>(op["y"]));
  });
}

void launch_layer_norm_input_grad(const CustomOp& op, const Context& ctx) {
  dispatch_pack(op["x"].type, op["x"].shape.c, [&]<class T, int V>() {
    const LaneGroups groups = LaneGroups::of(op["x"].shape, V);
    launch(layer_norm_input_grad<T, V>, groups.grid(), ctx.stream, groups, ctx.data<Pack<T, V>>(op["x"]),
           ctx.data<Pack<T, V>>(op["dy"]), ctx.data<Pack<float, V>>(op["weight"]),
           ctx.data<float2>(op["moments"]), ctx.data<Pack<T, V>>(op["dx"]));
  });
}

void launch_layer_norm_weight_grad(const CustomOp& op, const Context& ctx) {
  const Tensor& partials = op["partials"];
  dispatch_pack(op["x"].type, op["x"].shape.c, [&]<class T, int V>() {
    const auto tiles = ChannelTiles<V>::of(op["x"].shape);
    launch(layer_norm_sums<T, V>, tiles.reduction_grid(partials), ctx.stream, tiles,
           ctx.data<Pack<T, V>>(op["x"]), ctx.data<Pack<T, V>>(op["dy"]), ctx.data<float2>(op["moments"]),
           ctx.data(partials));
  });
  const ColumnReduction columns = ColumnReduction::of_partials(partials);
  launch(finish_layer_norm_sums, columns.grid(), ctx.stream, columns, ctx.data(partials),
         ctx.data(op["dbias"]), ctx.data(op["dweight"]));
}

const Registration layer_norm_kernels([] {
  register_kernel("layer_norm", launch_layer_norm);
  register_kernel("layer_norm_input_grad", launch_layer_norm_input_grad);
  register_kernel("layer_norm_weight_grad", launch_layer_norm_weight_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
