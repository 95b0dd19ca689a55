// The fast depthwise kernels. A thread takes a few channels of a strip that is four pixels wide, and walks
// down it. It keeps the whole filter in registers, so each value that it loads serves up to K x K products. K
// is the window's side, and S its stride.
#include <algorithm>

#include "nn/cuda/conv/depthwise.hpp"
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr int strip_width = 4;
constexpr unsigned strip_threads = 128;

template <int K, int S>
struct Geometry {
  static constexpr int channels = K == 3 ? 4 : 2;  // Of one thread. More would not fit in its registers.
  static constexpr int reach = (K + S - 1) / S;    // The number of output rows that read one input row.
  static constexpr int span = (strip_width - 1) * S + K;  // The input columns under a strip.
};

// A part of a strip, in the coordinates of the convolution's output.
struct Strip {
  int sample, left, top, bottom;
};

// Cuts the output into strips, and those into bands of rows.
struct Strips {
  Shape x, y;
  Extent padding;
  unsigned packs;  // In one pixel.
  Extent first;    // The first row and column.
  int rows, band_rows, across, bands;

  __host__ __device__ Index count() const { return Index(x.n) * bands * across; }
  __device__ Strip at(Index index) const {
    const int top = static_cast<int>(index / across % bands) * band_rows;
    return {static_cast<int>(index / across / bands),
            first.w + static_cast<int>(index % across) * strip_width, first.h + top,
            first.h + min(top + band_rows, rows)};
  }
};

// One thread's channels of one sample.
template <class Values>
struct Plane {
  Values* start;
  int height, width;
  unsigned packs;

  __device__ Plane(Values* tensor, const Shape& shape, int sample, unsigned packs)
      : start(tensor + Index(sample) * shape.h * shape.w * packs + thread_index() % packs),
        height(shape.h),
        width(shape.w),
        packs(packs) {}

  __device__ bool has_row(int y) const { return y >= 0 && y < height; }

  // Calls visit(i, pointer) for those of `Count` pixels of a row that lie within the image.
  template <int Count, class Visit>
  __device__ void for_each_inside(int y, int left, Visit visit) const {
    const unsigned columns = has_row(y) ? width : 0;
    Values* pixel = start + (y * width + left) * static_cast<int>(packs);
#pragma unroll
    for (int i = 0; i < Count; ++i, pixel += packs) {
      if (unsigned(left + i) < columns) visit(i, pixel);
    }
  }

  // Pixels outside the image are zero.
  template <class Loaded, int Count>
  __device__ void load(int y, int left, Loaded (&row)[Count]) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) row[i] = {};
    for_each_inside<Count>(y, left, [&](int i, Values* pixel) { row[i] = load_pack(pixel); });
  }

  template <int Count, int V>
  __device__ void store(int y, int left, const Pack<float, V> (&row)[Count]) const {
    for_each_inside<Count>(
        y, left, [&](int i, Values* pixel) { *pixel = Values::of([&](int c) { return row[i][c]; }); });
  }
};

template <int V>
__device__ void add_product(Pack<float, V>& sum, const Pack<float, V>& a, const Pack<float, V>& b) {
#pragma unroll
  for (int c = 0; c < V; ++c) sum.values[c] += a[c] * b[c];
}

template <template <class, int> class Loaded, class T, int V>
__device__ Pack<float, V> widened(const Loaded<T, V>& values) {
  return Pack<float, V>::of([&](int c) { return values[c]; });
}

// Moves each row one place on, and leaves the first as it was.
template <class Values, int Rows>
__device__ void shift_rows(Values (&rows)[Rows][strip_width]) {
#pragma unroll
  for (int i = (Rows - 1) * strip_width - 1; i >= 0; --i)
    rows[i / strip_width + 1][i % strip_width] = rows[i / strip_width][i % strip_width];
}

template <int V, int Taps>
__device__ void load_filter(const Pack<float, V>* weight, unsigned packs, Pack<float, V> (&filter)[Taps]) {
  weight += thread_index() % packs;
#pragma unroll
  for (int tap = 0; tap < Taps; ++tap) filter[tap] = weight[tap * packs];
}

// Walks down the input under a strip. Step t takes the S input rows at which output row t begins, and the
// output rows from t - reach + 1 to t read those. For each product it calls multiply(t minus the output row,
// the output's column in the strip, the tap, the input). After each step it calls finish(t).
template <int K, int S, class T, int V, class Multiply, class Finish>
__device__ void walk_strip(const Plane<const Pack<T, V>>& x, const Strip& strip, const Extent& padding,
                           Multiply multiply, Finish finish) {
  using G = Geometry<K, S>;
  const int left = strip.left * S - padding.w;
  LoadedPack<T, V> next[S][G::span];
#pragma unroll
  for (int s = 0; s < S; ++s) x.load(strip.top * S + s - padding.h, left, next[s]);
#pragma unroll 1
  for (int t = strip.top; t < strip.bottom + G::reach - 1; ++t) {
#pragma unroll
    for (int s = 0; s < S; ++s) {
      const int y = t * S + s - padding.h;
      Pack<float, V> row[G::span];
#pragma unroll
      for (int i = 0; i < G::span; ++i) row[i] = widened(next[s][i]);
      x.load(y + S, left, next[s]);  // These loads are under way while this row is computed.
      if (!x.has_row(y)) continue;
#pragma unroll
      for (int age = 0; age * S + s < K; ++age) {
#pragma unroll
        for (int i = 0; i < K * strip_width; ++i)
          multiply(age, i % strip_width, (age * S + s) * K + i / strip_width,
                   row[i % strip_width * S + i / strip_width]);
      }
    }
    finish(t);
  }
}

template <class T, int K, int S, int V = Geometry<K, S>::channels>
__global__ __launch_bounds__(strip_threads) void depthwise_strip(Strips strips, const Pack<T, V>* x,
                                                                 const Pack<float, V>* weight,
                                                                 Pack<T, V>* y) {
  await_earlier_kernels();
  constexpr int reach = Geometry<K, S>::reach;
  if (thread_index() / strips.packs >= strips.count()) return;
  const Strip strip = strips.at(thread_index() / strips.packs);
  const Plane<Pack<T, V>> output(y, strips.y, strip.sample, strips.packs);
  Pack<float, V> filter[K * K];
  load_filter(weight, strips.packs, filter);
  Pack<float, V> sums[reach][strip_width] = {};
  walk_strip<K, S>(
      Plane<const Pack<T, V>>(x, strips.x, strip.sample, strips.packs), strip, strips.padding,
      [&](int age, int column, int tap, const Pack<float, V>& input) {
        add_product(sums[age][column], input, filter[tap]);
      },
      [&](int t) {
        if (t - (reach - 1) >= strip.top) output.store(t - (reach - 1), strip.left, sums[reach - 1]);
        shift_rows(sums);
#pragma unroll
        for (int column = 0; column < strip_width; ++column) sums[0][column] = {};
      });
}

// The threads that cover all channels once are a worker. A worker sums over every so many strips, and stores
// a gradient of its own.
template <class T, int K, int S, int V = Geometry<K, S>::channels>
__global__ __launch_bounds__(strip_threads) void depthwise_strip_weight_grad(Strips strips, unsigned workers,
                                                                             const Pack<T, V>* x,
                                                                             const Pack<T, V>* dy,
                                                                             Pack<float, V>* gradients) {
  await_earlier_kernels();
  const unsigned worker = thread_index() / strips.packs;
  if (worker >= workers) return;
  Pack<float, V> sums[K * K] = {};
  for (Index index = worker; index < strips.count(); index += workers) {
    const Strip strip = strips.at(index);
    const Plane<const Pack<T, V>> output(dy, strips.y, strip.sample, strips.packs);
    Pack<float, V> rows[Geometry<K, S>::reach][strip_width] = {};
    LoadedPack<T, V> next[strip_width];
    const auto begin_row = [&](int t) {
      shift_rows(rows);
#pragma unroll
      for (int column = 0; column < strip_width; ++column) rows[0][column] = widened(next[column]);
      output.load(t + 1 < strip.bottom ? t + 1 : -1, strip.left, next);
    };
    output.load(strip.top, strip.left, next);
    begin_row(strip.top);
    walk_strip<K, S>(
        Plane<const Pack<T, V>>(x, strips.x, strip.sample, strips.packs), strip, strips.padding,
        [&](int age, int column, int tap, const Pack<float, V>& input) {
          add_product(sums[tap], input, rows[age][column]);
        },
        [&](int t) { begin_row(t + 1); });
  }
  gradients += Index{worker} * K * K * strips.packs + thread_index() % strips.packs;
#pragma unroll
  for (int tap = 0; tap < K * K; ++tap) gradients[tap * strips.packs] = sums[tap];
}

// Computes dx for a stride of 2. Each output position stands for the 2x2 cell of the padded input at which
// its window starts. The windows that cover a cell are its own, and those above it and to its left.
template <class T, int K, int V = Geometry<K, 2>::channels>
__global__ __launch_bounds__(strip_threads) void depthwise_strip_by_cells(Strips strips, const Pack<T, V>* dy,
                                                                          const Pack<float, V>* weight,
                                                                          Pack<T, V>* dx) {
  await_earlier_kernels();
  constexpr int reach = Geometry<K, 2>::reach;
  if (thread_index() / strips.packs >= strips.count()) return;
  const Strip strip = strips.at(thread_index() / strips.packs);
  const Plane<const Pack<T, V>> output(dy, strips.y, strip.sample, strips.packs);
  const Plane<Pack<T, V>> input(dx, strips.x, strip.sample, strips.packs);
  Pack<float, V> filter[K * K];
  load_filter(weight, strips.packs, filter);
#pragma unroll 1
  for (int t = strip.top; t < strip.bottom; ++t) {
    LoadedPack<T, V> rows[reach][strip_width + reach - 1];
#pragma unroll
    for (int up = 0; up < reach; ++up) output.load(t - up, strip.left - (reach - 1), rows[up]);
    Pack<float, V> sums[2][2 * strip_width] = {};
#pragma unroll
    for (int tap = 0; tap < K * K; ++tap) {
      const int i = tap / K, j = tap % K;
#pragma unroll
      for (int cell = 0; cell < strip_width; ++cell)
        add_product(sums[i % 2][2 * cell + j % 2], widened(rows[i / 2][cell + reach - 1 - j / 2]),
                    filter[tap]);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i)
      input.store(2 * t + i - strips.padding.h, 2 * strip.left - strips.padding.w, sums[i]);
  }
}

// Bands give the GPU more threads, but each reads the rows above it again, so they stay tall.
template <int K, int S>
Strips cut_into_strips(const Shape& x, const Shape& y, const Extent& padding, const Extent& first,
                       const Extent& size) {
  Strips strips{x,     y,      padding, static_cast<unsigned>(x.c / Geometry<K, S>::channels),
                first, size.h, size.h,  ceil_div(size.w, strip_width),
                1};
  while (strips.count() * strips.packs < 1 << 18 && strips.band_rows >= 8 * Geometry<K, S>::reach) {
    strips.band_rows = ceil_div(strips.band_rows, 2);
    strips.bands = ceil_div(strips.rows, strips.band_rows);
  }
  return strips;
}

Grid strip_grid(Index threads) {
  return {static_cast<unsigned>(ceil_div<Index>(threads, strip_threads)), strip_threads};
}

template <class T, int K, int S>
LibraryKernel by_strips(const Convolution& conv) {
  const std::size_t weight_bytes = conv.weight.size() * sizeof(float);
  const Extent& pad = conv.window.padding;
  Strips strips = cut_into_strips<K, S>(conv.x, conv.y, pad, {0, 0}, {conv.y.h, conv.y.w});
  if (conv.direction == Convolution::weight_gradient) {
    const auto kernel = depthwise_strip_weight_grad<T, K, S>;
    const unsigned workers =
        std::clamp<Index>(resident_threads(kernel, strip_threads) / strips.packs, 1, strips.count());
    Grid grid = strip_grid(Index{workers} * strips.packs);
    grid.may_start_early = false;
    return {workers * weight_bytes, [=](const Operands& operands, cudaStream_t stream) {
              launch(kernel, grid, stream, strips, workers, operands.b, operands.a, operands.workspace);
              sum_depthwise_gradients(conv, workers, operands, stream);
            }};
  }
  auto kernel = depthwise_strip<T, K, S>;
  // With a stride of 1, dx is a convolution of dy with the turned filter.
  const bool flips = conv.direction == Convolution::input_gradient && S == 1;
  if (flips)
    strips =
        cut_into_strips<K, S>(conv.y, conv.x, {K - 1 - pad.h, K - 1 - pad.w}, {0, 0}, {conv.x.h, conv.x.w});
  if (conv.direction == Convolution::input_gradient && S == 2) {
    kernel = depthwise_strip_by_cells<T, K>;
    strips = cut_into_strips<K, S>(conv.x, conv.y, pad, {pad.h / 2, pad.w / 2},
                                   {ceil_div(conv.x.h + pad.h % 2, 2), ceil_div(conv.x.w + pad.w % 2, 2)});
  }
  return {weight_bytes, [=](const Operands& operands, cudaStream_t stream) {
            stage_depthwise_weight(conv, flips, operands, stream);
            launch(kernel, strip_grid(strips.count() * strips.packs), stream, strips, operands.a,
                   operands.workspace, operands.result);
          }};
}

}  // namespace

std::optional<LibraryKernel> depthwise_by_strips(const Convolution& conv) {
  const Window& window = conv.window;
  // The kernels compute offsets within a sample and its margin in 32 bits.
  if (conv.x.c % 4 != 0 || window.dilation != Extent{} ||
      std::max(conv.x.sample_size(), conv.y.sample_size()) > 1 << 28)
    return std::nullopt;
  std::optional<LibraryKernel> kernel;
  dispatch_type(conv.type, [&]<class T>() {
    const auto try_side = [&]<int K>() {
      if (window.kernel != Extent{K, K}) return;
      if (window.stride == Extent{1, 1}) kernel = by_strips<T, K, 1>(conv);
      if (window.stride == Extent{2, 2}) kernel = by_strips<T, K, 2>(conv);
    };
    try_side.template operator()<3>();
    try_side.template operator()<5>();
    try_side.template operator()<7>();
  });
  return kernel;
}

}  // namespace gputrain::nn::cuda
