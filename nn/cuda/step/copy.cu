// The CUDA kernels that clear and copy tensors, and convert between their types.
#include "nn/cuda/primitives/elementwise.cuh"

namespace gputrain::nn::cuda {
namespace {

struct Identity {
  __device__ float operator()(Index, float x) const { return x; }
};

template <class From, class To, int V>
void launch_copy(const void* x, void* y, std::int64_t count, cudaStream_t stream) {
  launch(elementwise<From, To, V, 1, Identity>, one_thread_each(count / V), stream, count / V, Identity{},
         ElementwiseInputs<From, V, 1>{{static_cast<const Pack<From, V>*>(x)}}, static_cast<Pack<To, V>*>(y));
}

void launch_clear(const Clear& op, const Context& ctx) {
  check(cudaMemsetAsync(ctx.data<void>(op.y), 0, op.y.bytes(), ctx.stream), "to clear memory");
}

void launch_copy_bytes(const Copy& op, const Context& ctx) {
  check(cudaMemcpyAsync(ctx.data<void>(op.y), ctx.data<void>(op.x), op.x.bytes(), cudaMemcpyDefault,
                        ctx.stream),
        "to copy memory");
}

void launch_convert(const Convert& op, const Context& ctx) {
  if (op.x.type != DType::f32)
    return widen(ctx.data<void>(op.x), op.x.type, ctx.data(op.y), op.y.size(), ctx.stream);
  dispatch_pack(op.y.type, op.y.size(), [&]<class T, int V>() {
    launch_copy<float, T, V>(ctx.data(op.x), ctx.data<void>(op.y), op.y.size(), ctx.stream);
  });
}

const Registration copy_kernels([] { register_kernels(launch_clear, launch_copy_bytes, launch_convert); });

}  // namespace

void widen(const void* values, DType type, float* result, std::int64_t count, cudaStream_t stream) {
  dispatch_pack(type, count,
                [&]<class T, int V>() { launch_copy<T, float, V>(values, result, count, stream); });
}

}  // namespace gputrain::nn::cuda
