// The CPU kernels that clear and copy tensors.
#include <algorithm>
#include <cstring>

#include "nn/cpu/kernel.hpp"
#include "nn/graph/step_ops.hpp"

namespace gputrain::nn::cpu {
namespace {

void clear(const Clear& op, const Context& ctx) { std::memset(ctx.data(op.y), 0, op.y.bytes()); }

void convert(const Convert& op, const Context& ctx) {
  if (op.x.type != op.y.type) throw std::logic_error("the CPU back end computes in f32 only");
  std::copy_n(ctx.data(op.x), op.x.size(), ctx.data(op.y));
}

const Registration copy_kernels([] {
  register_kernel(clear);
  register_kernel(convert);
});

}  // namespace
}  // namespace gputrain::nn::cpu
