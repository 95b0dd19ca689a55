// flatten: makes each sample a vector. The layer itself only marks its value. If a later layer needs the
// values in PyTorch's order, Builder::materialize_flatten emits the Transpose that this file implements.
#include "nn/layers/layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer flatten() {
  return {"flatten", [](Builder& /*builder*/, const Value& input) {
            // A sequence lies in PyTorch's order already.
            const Tensor& x = input.tensor;
            return Value{input.is_sequence() ? x.reshaped(x.shape.flattened()) : x, Form::flat};
          }};
}

namespace {

// A host's batches are transposed too, so the type may also be u8 or i32. The latter moves as f32.
void transpose_cpu(const Transpose& op, const cpu::Context& ctx) {
  const std::int64_t size = op.x.shape.sample_size();
  const std::int64_t columns = size / op.rows;
  const auto move = [&](const auto* x, auto* y) {
    ctx.parallel_for(op.y.size(), 1, [&](std::int64_t i) {
      const std::int64_t in_sample = i % size;
      y[i] = x[i - in_sample + in_sample % op.rows * columns + in_sample / op.rows];
    });
  };
  if (op.x.type == DType::u8) return move(ctx.data<std::uint8_t>(op.x), ctx.data<std::uint8_t>(op.y));
  move(ctx.data(op.x), ctx.data(op.y));
}

void transpose_vjp(const Transpose& op, Backward& backward) {
  const auto columns = static_cast<int>(op.x.shape.sample_size() / op.rows);
  backward.emit(Transpose{backward.grad(op.y), backward.new_grad(op.x), columns});
}

// ONNX has PyTorch's order throughout, so only the shape changes.
void transpose_onnx(const Transpose& op, OnnxWriter& onnx) {
  onnx.set(op.y, onnx.reshape_like(onnx.get(op.x), op.y.shape));
}

const Registration flatten_registration([] {
  register_layer(flatten());
  register_op<Transpose>({.cpu = transpose_cpu, .vjp = transpose_vjp, .onnx = transpose_onnx});
});

}  // namespace
}  // namespace gputrain::nn
