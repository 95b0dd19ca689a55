// The CPU kernels that clear and copy tensors.
#include <algorithm>
#include <cstring>

#include "nn/core/half.hpp"
#include "nn/cpu/kernel.hpp"

namespace gputrain::nn::cpu {
namespace {

void clear(const Clear& op, const Context& ctx) { std::memset(ctx.data(op.y), 0, op.y.bytes()); }

void copy_bytes(const Copy& op, const Context& ctx) {
  std::memcpy(ctx.data(op.y), ctx.data(op.x), op.x.bytes());
}

void convert(const Convert& op, const Context& ctx) {
  if (op.x.type == DType::f16 || op.y.type == DType::f16)
    throw std::logic_error("the CPU back end has no fp16");
  if (op.y.type == DType::bf16) {
    std::transform(ctx.data(op.x), ctx.data(op.x) + op.x.size(), ctx.data<Bfloat16>(op.y), Bfloat16::of);
  } else if (op.x.type == DType::bf16) {
    ctx.fill(op.y, [x = ctx.data<Bfloat16>(op.x)](std::int64_t i) { return x[i].value(); });
  } else {
    std::copy_n(ctx.data(op.x), op.x.size(), ctx.data(op.y));
  }
}

const Registration copy_kernels([] { register_kernels(clear, copy_bytes, convert); });

}  // namespace
}  // namespace gputrain::nn::cpu
