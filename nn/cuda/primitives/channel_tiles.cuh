// How the kernels that use a value for each channel divide a tensor between threads. A thread keeps one pack
// of channels, so those values stay in its registers: threadIdx.x and blockIdx.y pick the pack, threadIdx.y
// and blockIdx.x the pixels.
#pragma once

#include <type_traits>

#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {

// The number of pixels that a thread of an elementwise kernel loads before it uses the first.
constexpr int loads_in_flight = 4;

template <int V>
struct ChannelTiles {
  // 64-bit indices make these kernels spill registers. 32 bits count the packs of 8 in any tensor that
  // max_activation_size allows.
  using Index = std::conditional_t<V == 8, unsigned, cuda::Index>;

  Index pixels;
  unsigned packs;  // In one pixel.

  static ChannelTiles of(const Shape& shape) {
    return {static_cast<Index>(shape.pixels()), static_cast<unsigned>(shape.c / V)};
  }

  // Returns a grid in which each thread handles `pixels_per_thread` pixels.
  Grid elementwise_grid(unsigned pixels_per_thread) const {
    const dim3 threads = block(block_threads);
    return {{static_cast<unsigned>(ceil_div<Index>(pixels, threads.y * pixels_per_thread)),
             ceil_div(packs, threads.x)},
            threads};
  }

  // Returns a grid with one block along the pixels for each row of `partials`.
  Grid reduction_grid(const Tensor& partials) const {
    const dim3 threads = block(ReductionGeometry::max_packs_across);
    return {{static_cast<unsigned>(partials.shape.w), ceil_div(packs, threads.x)}, threads, false};
  }

  // Returns a grid with one block along the pixels for each sample.
  Grid sample_grid(unsigned samples) const {
    const dim3 threads = block(ReductionGeometry::max_packs_across / 2);
    return {{samples, ceil_div(packs, threads.x)}, threads};
  }

  dim3 block(unsigned max_across) const {
    const unsigned across = packs_across(packs, max_across);
    return {across, block_threads / across};
  }

  __device__ unsigned pack() const { return blockIdx.y * blockDim.x + threadIdx.x; }
  // Returns the pixel of this thread, in a grid with one pixel for each thread.
  __device__ static Index own_pixel() { return Index{blockIdx.x} * blockDim.y + threadIdx.y; }
  __device__ Index index(Index pixel) const { return pixel * packs + pack(); }
  __device__ bool has_pack() const { return pack() < packs; }

  // Calls use(index, load(index)) for this thread's packs, with `Depth` loads in flight. Reductions run
  // `Backwards`, since the kernel before leaves the tensor's end in L2, and the next one needs its start.
  template <int Depth, bool Backwards, class Load, class Use>
  __device__ void for_each_pack(Load load, Use use) const {
    const unsigned span = blockDim.y * Depth;
    const Index batches = ceil_div<Index>(pixels, span);
    for (Index batch = blockIdx.x; batch < batches; batch += gridDim.x) {
      visit_packs<Depth>((Backwards ? batches - 1 - batch : batch) * span + threadIdx.y, pixels, load, use);
    }
  }

  // Does the same in a sample_grid, for a sample of `area` pixels.
  template <class Load, class Use>
  __device__ void for_each_pack_of_sample(unsigned area, Load load, Use use) const {
    const Index end = Index{blockIdx.x + 1} * area;
    for (Index first = end - area + threadIdx.y; first < end; first += blockDim.y * loads_in_flight)
      visit_packs<loads_in_flight>(first, end, load, use);
  }

  template <int Depth, class Load, class Use>
  __device__ void visit_packs(Index first, Index end, Load load, Use use) const {
    decltype(load(Index{})) loaded[Depth];
#pragma unroll
    for (int i = 0; i < Depth; ++i) loaded[i] = load(index(min(first + i * blockDim.y, end - 1)));
#pragma unroll
    for (int i = 0; i < Depth; ++i) {
      const Index pixel = first + i * blockDim.y;
      if (pixel < end) use(index(pixel), loaded[i]);
    }
  }
};

// Calls visit<T, V>(tiles) with the C++ type, the widest pack and the tiles of such a tensor.
template <class Visit>
void dispatch_tiles(DType type, const Shape& shape, Visit visit) {
  dispatch_pack(type, shape.c,
                [&]<class T, int V>() { visit.template operator()<T, V>(ChannelTiles<V>::of(shape)); });
}

// Adds up the sums of a block of a sample_grid, and stores `factor` times each. Every thread of the block
// must call this.
template <class T, int V>
__device__ void store_sample_totals(const ChannelTiles<V>& tiles, const float (&sums)[V], float factor,
                                    T* totals) {
  __shared__ float shared[block_threads * V];
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int i = 0; i < V; ++i) shared[thread * V + i] = sums[i];
  __syncthreads();
  const unsigned width = blockDim.x * V;
  const unsigned channel = blockIdx.y * width + thread;
  if (thread >= width || channel >= tiles.packs * V) return;
  float total = 0;
  for (unsigned row = 0; row < blockDim.y; ++row) total += shared[row * width + thread];
  totals[Index{blockIdx.x} * tiles.packs * V + channel] = static_cast<T>(total * factor);
}

// The running sums of one thread, two for each of its channels.
template <int V>
struct TwoSums {
  float first[V] = {}, second[V] = {};

  // Adds up the sums of the block's threads. Every thread of the block must call this.
  __device__ void store_block_totals(const ChannelTiles<V>& tiles, float* partials) const {
    __shared__ float shared[2][block_threads * V];
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      shared[0][thread * V + i] = first[i];
      shared[1][thread * V + i] = second[i];
    }
    __syncthreads();
    const unsigned width = blockDim.x * V;
    const unsigned channels = tiles.packs * V;
    for (unsigned item = thread; item < 2 * width; item += blockDim.x * blockDim.y) {
      const unsigned plane = item / width;
      const unsigned column = item % width;
      float total = 0;
      for (unsigned row = 0; row < blockDim.y; ++row) total += shared[plane][row * width + column];
      const unsigned channel = blockIdx.y * width + column;
      if (channel < channels) partials[(Index{plane} * gridDim.x + blockIdx.x) * channels + channel] = total;
    }
  }
};

template <class T, int V>
struct AffineInput {
  const Pack<T, V>* x;
  const Pack<float, V>*scale, *shift;

  static AffineInput of(const Affine& affine, const Context& ctx) {
    return {ctx.data<Pack<T, V>>(affine.x), ctx.data<Pack<float, V>>(affine.scale),
            ctx.data<Pack<float, V>>(affine.shift)};
  }
};

// The coefficients of FinishNormGrad for one pack. If they are absent, dx equals dz.
template <int V>
struct Coefficients {
  Pack<float, V> per_dz, per_x, constant;

  __device__ Coefficients(const Pack<float, V>* rows, const ChannelTiles<V>& tiles)
      : per_dz(load_or(rows, tiles.pack(), 1)),
        per_x(load_or(rows, tiles.packs + tiles.pack(), 0)),
        constant(load_or(rows, 2 * tiles.packs + tiles.pack(), 0)) {}

  __device__ float dx(int i, float dz, float x) const {
    return dz * per_dz[i] + (x * per_x[i] + constant[i]);
  }
};

// Sums the columns of one or two matrices that lie one after the other. The threads of row 0 get the totals.
struct ColumnReduction {
  static constexpr unsigned across = 16, down = 32;

  unsigned rows;
  unsigned count;  // The number of columns.

  static ColumnReduction of_partials(const Tensor& partials) {
    return {static_cast<unsigned>(partials.shape.w), static_cast<unsigned>(partials.shape.c)};
  }
  Grid grid() const { return {ceil_div(count, across), {across, down}}; }

  __device__ unsigned column() const { return blockIdx.x * across + threadIdx.x; }
  __device__ bool owns_total() const { return threadIdx.y == 0 && column() < count; }

  template <int Matrices, class T>
  __device__ float2 totals(const T* values) const {
    __shared__ float2 shared[down][across];
    float2 sum{};
    if (column() < count) {
      const T* first = values + Index{threadIdx.y} * count + column();
      const T* second = first + Index{rows} * count;
      const Index stride = Index{down} * count;
      const unsigned own_rows = (rows + down - 1 - threadIdx.y) / down;
#pragma unroll 8
      for (unsigned i = 0; i < own_rows; ++i) {
        sum.x += static_cast<float>(first[i * stride]);
        if (Matrices == 2) sum.y += static_cast<float>(second[i * stride]);
      }
    }
    shared[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y != 0) return {};
#pragma unroll
    for (unsigned row = 1; row < down; ++row)
      sum = {sum.x + shared[row][threadIdx.x].x, sum.y + shared[row][threadIdx.x].y};
    return sum;
  }
};

}  // namespace gputrain::nn::cuda
