// The CUDA kernels of the gated linear unit.
#include "nn/cuda/primitives/channel_tiles.cuh"

namespace gputrain::nn::cuda {
namespace {

constexpr int glu_pixels_in_flight = 2;

template <class T, int V>
struct GluPacks {
  LoadedPack<T, V> gate, value, dy;
};

// Computes y, or with `IsGradient` dx.
template <class T, int V, bool IsGradient>
__global__ __launch_bounds__(block_threads) void glu(ChannelTiles<V> tiles,
                                                     const __grid_constant__ PointwiseRun run,
                                                     const Pack<T, V>* x, const Pack<T, V>* dy,
                                                     Pack<T, V>* result, float* largest) {
  await_earlier_kernels();
  allow_next_kernel();
  if (!tiles.has_pack()) return;
  float own_largest = 0;
  const auto store = [&](Index index, auto formula) {
    result[index] = measured_pack<T, V>(own_largest, formula);
  };
  const auto gate_index = [&](Index index) { return 2 * index - tiles.pack(); };
  tiles.template for_each_pack<glu_pixels_in_flight, false>(
      [&](auto index) {
        return GluPacks<T, V>{load_pack(x + gate_index(index)),
                              load_pack(x + gate_index(index) + tiles.packs),
                              IsGradient ? load_pack(dy + index) : LoadedPack<T, V>{}};
      },
      [&](auto index, const GluPacks<T, V>& in) {
        const SlopedValues<V> gate = run.applied_to<V>(in.gate);
        if constexpr (IsGradient) {
          store(gate_index(index), [&](int i) { return in.dy[i] * in.value[i] * gate.slopes[i]; });
          store(gate_index(index) + tiles.packs, [&](int i) { return in.dy[i] * gate.values[i]; });
        } else {
          store(index, [&](int i) { return gate.values[i] * in.value[i]; });
        }
      });
  if (largest != nullptr) raise_largest(largest, own_largest);
}

template <bool IsGradient, class Body>
void launch_glu_kernel(const Body& op, const Tensor& dy, const Tensor& result, const Context& ctx) {
  const Shape half = op.x.shape.with_channels(op.x.shape.c / 2);
  dispatch_tiles(result.type, half, [&]<class T, int V>(ChannelTiles<V> tiles) {
    // With more pixels for each thread, fewer threads contend for `largest`.
    launch(glu<T, V, IsGradient>, tiles.elementwise_grid(glu_pixels_in_flight * (op.largest ? 8 : 1)), ctx,
           tiles, op.run, op.x, dy, result, op.largest);
  });
}

void launch_glu(const Glu& op, const Context& ctx) { launch_glu_kernel<false>(op, {}, op.y, ctx); }
void launch_glu_grad(const GluGrad& op, const Context& ctx) {
  launch_glu_kernel<true>(op, op.dy, op.dx, ctx);
}

const Registration mlp_kernels([] { register_kernels(launch_glu, launch_glu_grad); });

}  // namespace
}  // namespace gputrain::nn::cuda
