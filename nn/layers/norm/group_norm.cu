// The CUDA kernels of group_norm. Each direction has three stages: sums for each chunk of pixels and each
// channel, means of those for each group, and an elementwise pass. group_norm.cpp has the formulas and the
// tensors' shapes.
#include "nn/cuda/primitives/channel_tiles.cuh"
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr unsigned warp_size = 32;
constexpr unsigned warps_per_block = block_threads / warp_size;

// Groups are numbered through the whole batch, sample by sample.
struct Groups {
  unsigned samples, pixels, channels;  // `pixels` counts those of one sample.
  unsigned per_sample, chunks_per_sample;

  static Groups of(const CustomOp& op) {
    const Shape& x = op["x"].shape;
    return {unsigned(x.n), unsigned(x.h * x.w), unsigned(x.c), unsigned(op["stats"].shape.w),
            unsigned(op["chunk_sums"].shape.w / x.n)};
  }

  __device__ unsigned width() const { return channels / per_sample; }
  __device__ Index group_of(Index sample, unsigned channel) const {
    return sample * per_sample + channel / width();
  }
  // Returns the index of a group's first value.
  __device__ Index first_index(Index group) const {
    return group / per_sample * pixels * channels + group % per_sample * width();
  }
  // Returns the distance from the first sums in `chunk_sums` to the second.
  __device__ Index second_sums() const { return Index{samples} * chunks_per_sample * channels; }
};

// The group and the channel of one value.
struct Place {
  __device__ Place(const Groups& groups, Index index) {
    const Index sample = index / (groups.pixels * groups.channels);
    channel = static_cast<unsigned>(index - sample * groups.pixels * groups.channels) % groups.channels;
    group = groups.group_of(sample, channel);
  }
  Index group;
  unsigned channel;
};

__device__ float normalized(float x, float2 stats) { return (x - stats.x) * stats.y; }

// A pass says what is summed for each value, how a channel is weighted in its group's means, and what becomes
// of those means. The forward pass subtracts the group's first value before it squares, to avoid
// cancellation.
template <class T>
struct ForwardPass {
  const T* x;
  float2* stats;
  float eps;

  __device__ float origin(const Groups& groups, Index group) const {
    return static_cast<float>(x[groups.first_index(group)]);
  }
  __device__ auto terms_for(const Groups& groups, Index group) const {
    return [x = x, origin = origin(groups, group)](Index i) {
      const float offset = static_cast<float>(x[i]) - origin;
      return float2{offset, offset * offset};
    };
  }
  __device__ float weight_of(unsigned) const { return 1; }
  __device__ void store(const Groups& groups, Index group, float2 means) const {
    stats[group] = {origin(groups, group) + means.x, 1 / sqrtf(relu(means.y - means.x * means.x) + eps)};
  }
};

template <class T>
struct BackwardPass {
  const T *x, *dy;
  const float* weight;
  const float2* stats;
  float2* group_means;

  __device__ auto terms_for(const Groups&, Index group) const {
    return [x = x, dy = dy, own_stats = stats[group]](Index i) {
      const auto gradient = static_cast<float>(dy[i]);
      return float2{gradient, gradient * normalized(static_cast<float>(x[i]), own_stats)};
    };
  }
  __device__ float weight_of(unsigned channel) const { return weight[channel]; }
  __device__ void store(const Groups&, Index group, float2 means) const { group_means[group] = means; }
};

// A block sums one chunk for 32 channels. The chunks of a sample are interleaved, and each warp takes its own
// pixels.
template <class Pass>
__global__ void sum_chunks(Groups groups, Pass pass, float* chunk_sums) {
  await_earlier_kernels();
  __shared__ float2 by_warp[warps_per_block][warp_size];
  const unsigned channel_blocks = ceil_div(groups.channels, warp_size);
  const Index chunk = blockIdx.x / channel_blocks;
  const Index sample = chunk / groups.chunks_per_sample;
  const unsigned channel = blockIdx.x % channel_blocks * warp_size + threadIdx.x;
  float2 sum{};
  if (channel < groups.channels) {
    const auto terms_at = pass.terms_for(groups, groups.group_of(sample, channel));
    const unsigned first = chunk % groups.chunks_per_sample * warps_per_block + threadIdx.y;
    for (unsigned pixel = first; pixel < groups.pixels; pixel += groups.chunks_per_sample * warps_per_block) {
      const float2 terms = terms_at((sample * groups.pixels + pixel) * groups.channels + channel);
      sum = {sum.x + terms.x, sum.y + terms.y};
    }
  }
  by_warp[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || channel >= groups.channels) return;
  for (unsigned warp = 1; warp < warps_per_block; ++warp)
    sum = {sum.x + by_warp[warp][threadIdx.x].x, sum.y + by_warp[warp][threadIdx.x].y};
  chunk_sums[chunk * groups.channels + channel] = sum.x;
  chunk_sums[groups.second_sums() + chunk * groups.channels + channel] = sum.y;
}

// A warp adds up the chunks and channels of one group.
template <class Pass>
__global__ void average_groups(Groups groups, Pass pass, const float* chunk_sums) {
  await_earlier_kernels();
  const Index group = thread_index() / warp_size;
  if (group >= Index{groups.samples} * groups.per_sample) return;
  const Index first_chunk = group / groups.per_sample * groups.chunks_per_sample;
  const unsigned lane = threadIdx.x % warp_size;
  float2 sum{};
  for (unsigned item = lane; item < groups.chunks_per_sample * groups.width(); item += warp_size) {
    const unsigned channel = group % groups.per_sample * groups.width() + item % groups.width();
    const float* sums = chunk_sums + (first_chunk + item / groups.width()) * groups.channels + channel;
    sum = {sum.x + pass.weight_of(channel) * sums[0],
           sum.y + pass.weight_of(channel) * sums[groups.second_sums()]};
  }
  for (unsigned distance = warp_size / 2; distance > 0; distance /= 2)
    sum = {sum.x + __shfl_xor_sync(full_warp_mask, sum.x, distance),
           sum.y + __shfl_xor_sync(full_warp_mask, sum.y, distance)};
  const auto size = static_cast<float>(groups.pixels * groups.width());
  if (lane == 0) pass.store(groups, group, {sum.x / size, sum.y / size});
}

__global__ void sum_parameter_grads(ColumnReduction columns, const float* chunk_sums, float* dbias,
                                    float* dweight) {
  await_earlier_kernels();
  const float2 sums = columns.totals<2>(chunk_sums);
  if (!columns.owns_total()) return;
  dbias[columns.column()] = sums.x;
  dweight[columns.column()] = sums.y;
}

template <class Pass>
void launch_reductions(const CustomOp& op, const Context& ctx, const Pass& pass) {
  const Groups groups = Groups::of(op);
  const unsigned blocks = groups.samples * groups.chunks_per_sample * ceil_div(groups.channels, warp_size);
  launch(sum_chunks<Pass>, {blocks, {warp_size, warps_per_block}}, ctx, groups, pass, op["chunk_sums"]);
  launch(average_groups<Pass>, one_thread_each(std::int64_t{groups.samples} * groups.per_sample * warp_size),
         ctx, groups, pass, op["chunk_sums"]);
}

void launch_group_norm(const CustomOp& op, const Context& ctx) {
  auto* stats = ctx.data<float2>(op["stats"]);
  dispatch_type(op["x"].type, [&]<class T>() {
    launch_reductions(op, ctx, ForwardPass<T>{ctx.data<T>(op["x"]), stats, op.attribute<float>("eps")});
  });
  const float *weight = ctx.data(op["weight"]), *bias = ctx.data(op["bias"]);
  const auto formula = [groups = Groups::of(op), stats, weight, bias] __device__(Index i, float x) {
    const Place at(groups, i);
    return normalized(x, stats[at.group]) * weight[at.channel] + bias[at.channel];
  };
  launch_elementwise(ctx, formula, op["y"], op["x"]);
}

void launch_group_norm_grad(const CustomOp& op, const Context& ctx) {
  const auto* stats = ctx.data<float2>(op["stats"]);
  auto* group_means = ctx.data<float2>(op["group_means"]);
  const float* weight = ctx.data(op["weight"]);
  dispatch_type(op["x"].type, [&]<class T>() {
    launch_reductions(
        op, ctx, BackwardPass<T>{ctx.data<T>(op["x"]), ctx.data<T>(op["dy"]), weight, stats, group_means});
  });
  const ColumnReduction columns = ColumnReduction::of_partials(op["chunk_sums"]);
  launch(sum_parameter_grads, columns.grid(), ctx, columns, op["chunk_sums"], op["dbias"], op["dweight"]);
  const auto formula = [groups = Groups::of(op), stats, group_means, weight] __device__(Index i, float x,
                                                                                        float dy) {
    const Place at(groups, i);
    const float2 means = group_means[at.group];
    return (dy * weight[at.channel] - means.x - normalized(x, stats[at.group]) * means.y) * stats[at.group].y;
  };
  if (op["dx"]) launch_elementwise(ctx, formula, op["dx"], op["x"], op["dy"]);
}

const Registration group_norm_kernels([] {
  register_kernel("group_norm", launch_group_norm);
  register_kernel("group_norm_grad", launch_group_norm_grad);
});

}  // namespace
}  // namespace gputrain::nn::cuda
