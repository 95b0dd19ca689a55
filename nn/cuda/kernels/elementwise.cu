// Ops in which each result depends on the operands at the same place.
#include "nn/cuda/kernels/common.cuh"

namespace gputrain::nn::cuda {
namespace {

struct Activating {
  Activation kind;
  __device__ float operator()(unsigned, float x, float) const { return activate(kind, x); }
};

struct Sloping {
  Activation kind;
  __device__ float operator()(unsigned, float at, float dy) const { return dy * slope(kind, at); }
};

struct Adding {
  __device__ float operator()(unsigned, float a, float b) const { return a + b; }
};

struct Copying {
  __device__ float operator()(unsigned, float x, float) const { return x; }
};

struct Dropping {
  const RandomKey* keys;
  unsigned sample_size;
  int layer;
  float rate;
  __device__ float operator()(unsigned index, float x, float) const {
    return x * dropout_factor(keys[index / sample_size], layer, index % sample_size, rate);
  }
};

template <class From, class To, int V, class Formula>
__global__ void map(unsigned packs, const Pack<From, V>* a, const Pack<From, V>* b, Pack<To, V>* y,
                    Formula formula) {
  await_earlier_kernels();
  const unsigned index = thread_index();
  if (index >= packs) return;
  const Pack<From, V> first = a[index];
  const Pack<From, V> second = b != nullptr ? b[index] : first;
  y[index] = Pack<To, V>::of([&](int i) { return formula(index * V + i, first[i], second[i]); });
}

template <class From, class To, int V, class Formula>
void start_map(const void* a, const void* b, void* y, std::int64_t count, Formula formula,
               cudaStream_t stream) {
  start(map<From, To, V, Formula>, one_thread_each(count / V), stream, count / V,
        static_cast<const Pack<From, V>*>(a), static_cast<const Pack<From, V>*>(b),
        static_cast<Pack<To, V>*>(y), formula);
}

template <class Formula>
void apply(const Context& at, const Tensor& a, const Tensor& b, const Tensor& y, Formula formula) {
  for_pack(y.type, y.size(), [&]<class T, int V>() {
    start_map<T, T, V>(at.of<void>(a), at.of<void>(b), at.of<void>(y), y.size(), formula, at.stream);
  });
}

}  // namespace

void launch(const Activate& op, const Context& at) { apply(at, op.x, {}, op.y, Activating{op.kind}); }

void launch(const ActivateGrad& op, const Context& at) { apply(at, op.at, op.dy, op.dx, Sloping{op.kind}); }

void launch(const Add& op, const Context& at) { apply(at, op.a, op.b, op.y, Adding{}); }

void launch(const Dropout& op, const Context& at) {
  apply(at, op.x, {}, op.y,
        Dropping{at.of<RandomKey>(op.keys), static_cast<unsigned>(op.x.shape.sample_size()), op.layer,
                 op.rate});
}

void launch(const Clear& op, const Context& at) {
  check(cudaMemsetAsync(at.of<void>(op.y), 0, op.y.bytes(), at.stream), "to clear memory");
}

void launch(const Convert& op, const Context& at) {
  if (op.x.type != DType::f32)
    return widen(at.of<void>(op.x), op.x.type, at.of(op.y), op.y.size(), at.stream);
  for_pack(op.y.type, op.y.size(), [&]<class T, int V>() {
    start_map<float, T, V>(at.of(op.x), nullptr, at.of<void>(op.y), op.y.size(), Copying{}, at.stream);
  });
}

void widen(const void* values, DType type, float* result, std::int64_t count, cudaStream_t stream) {
  for_pack(type, count, [&]<class T, int V>() {
    start_map<T, float, V>(values, nullptr, result, count, Copying{}, stream);
  });
}

}  // namespace gputrain::nn::cuda
