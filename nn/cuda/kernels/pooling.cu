// Pooling and upsampling where they stand alone. A thread makes one pack of the result.
#include "nn/cuda/kernels/common.cuh"

namespace gputrain::nn::cuda {
namespace {

struct Sliding {
  Shape source, result;
  Window window;
  unsigned packs;  // per pixel

  __device__ bool has_work() const { return thread_index() < result.pixels() * packs; }
  __device__ Pixel pixel() const { return Pixel::at(thread_index() / packs, result); }
  __device__ unsigned in_source(unsigned pixel_index) const {
    return pixel_index * packs + thread_index() % packs;
  }
};

template <class T, int V>
__global__ void max_pool(Sliding s, const Pack<T, V>* x, Pack<int, V>* winners, Pack<T, V>* y) {
  await_earlier_kernels();
  if (!s.has_work()) return;
  auto best = Pack<float, V>::of([](int) { return -INFINITY; });
  Pack<int, V> winner{};
  for_each_covered(s.pixel(), s.window, s.source, [&](unsigned covered, int place) {
    const Pack<T, V> values = x[s.in_source(covered)];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      if (!beats(values[i], best[i])) continue;
      best.values[i] = values[i];
      winner.values[i] = place;
    }
  });
  winners[thread_index()] = winner;
  y[thread_index()] = Pack<T, V>::of([&](int i) { return best[i]; });
}

template <class T, int V>
__global__ void gather(Sliding s, float factor, const Pack<T, V>* x, Pack<T, V>* y) {
  await_earlier_kernels();
  if (!s.has_work()) return;
  float sum[V] = {};
  for_each_covered(s.pixel(), s.window, s.source, [&](unsigned covered, int) {
    const Pack<T, V> values = x[s.in_source(covered)];
#pragma unroll
    for (int i = 0; i < V; ++i) sum[i] += values[i];
  });
  y[thread_index()] = Pack<T, V>::of([&](int i) { return sum[i] * factor; });
}

// With `winners`, a value reaches only the place that won.
template <class T, int V>
__global__ void scatter(Sliding s, float factor, const Pack<T, V>* x, const Pack<int, V>* winners,
                        Pack<T, V>* y) {
  await_earlier_kernels();
  if (!s.has_work()) return;
  float sum[V] = {};
  for_each_covering(s.pixel(), s.window, s.source, [&](unsigned covering, int place) {
    const Pack<T, V> values = x[s.in_source(covering)];
    const auto winner =
        winners != nullptr ? winners[s.in_source(covering)] : Pack<int, V>::of([=](int) { return place; });
#pragma unroll
    for (int i = 0; i < V; ++i) sum[i] += winner.values[i] == place ? values[i] : 0;
  });
  y[thread_index()] = Pack<T, V>::of([&](int i) { return sum[i] * factor; });
}

template <class Start>
void slide(const Tensor& source, const Tensor& result, const Window& window, Start start_kernel) {
  for_pack(result.type, result.shape.c, [&]<class T, int V>() {
    start_kernel.template operator()<T, V>(
        one_thread_each(result.size() / V),
        Sliding{source.shape, result.shape, window, static_cast<unsigned>(result.shape.c / V)});
  });
}

}  // namespace

void launch(const MaxPool& op, const Context& at) {
  slide(op.x, op.y, op.window, [&]<class T, int V>(const Grid& grid, const Sliding& s) {
    start(max_pool<T, V>, grid, at.stream, s, at.of<Pack<T, V>>(op.x), at.of<Pack<int, V>>(op.winners),
          at.of<Pack<T, V>>(op.y));
  });
}

void launch(const MaxPoolGrad& op, const Context& at) {
  slide(op.dy, op.dx, op.window, [&]<class T, int V>(const Grid& grid, const Sliding& s) {
    start(scatter<T, V>, grid, at.stream, s, 1.0F, at.of<Pack<T, V>>(op.dy), at.of<Pack<int, V>>(op.winners),
          at.of<Pack<T, V>>(op.dx));
  });
}

void launch(const WindowGather& op, const Context& at) {
  slide(op.x, op.y, op.window, [&]<class T, int V>(const Grid& grid, const Sliding& s) {
    start(gather<T, V>, grid, at.stream, s, op.factor, at.of<Pack<T, V>>(op.x), at.of<Pack<T, V>>(op.y));
  });
}

void launch(const WindowScatter& op, const Context& at) {
  slide(op.x, op.y, op.window, [&]<class T, int V>(const Grid& grid, const Sliding& s) {
    start(scatter<T, V>, grid, at.stream, s, op.factor, at.of<Pack<T, V>>(op.x), nullptr,
          at.of<Pack<T, V>>(op.y));
  });
}

}  // namespace gputrain::nn::cuda
