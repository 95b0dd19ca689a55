// The CPU kernels that load a batch from the stored samples.
#include "nn/cpu/kernel.hpp"
#include "nn/graph/mixing.hpp"

namespace gputrain::nn::cpu {
namespace {

// Padding is zero before normalisation, which is black in an image. A cutout is zero after normalisation.
template <class Stored>
void load_values(const Stored* stored, const float* normalization, const SampleDraw& draw, bool with_cutout,
                 const Shape& shape, float* values) {
  for (int y = 0; y < shape.h; ++y) {
    for (int x = 0; x < shape.w; ++x) {
      const std::int64_t source = draw.source_pixel(y, x, shape);
      const bool in_cutout = with_cutout && draw.in_cutout(y, x);
      for (int c = 0; c < shape.c; ++c) {
        // A float may lie so far from zero that a rounded product would lose its digits.
        using Wide = std::conditional_t<std::is_same_v<Stored, float>, double, float>;
        const Wide value = source < 0 ? 0 : static_cast<Wide>(stored[source * shape.c + c]);
        *values++ = in_cutout ? 0 : static_cast<float>(value * normalization[c] + normalization[shape.c + c]);
      }
    }
  }
}

void load_labels(const int* stored, const SampleDraw& draw, const Shape& shape, int* labels) {
  for (int pixel = 0; pixel < shape.h * shape.w; ++pixel) {
    const std::int64_t source = draw.source_pixel(pixel / shape.w, pixel % shape.w, shape);
    labels[pixel] = source < 0 ? ignored_label : stored[source];
  }
}

void load_row(const LoadBatch& op, const Context& ctx, std::int64_t row) {
  const Shape& input = op.inputs.shape;
  const Shape& target = op.targets.shape;
  const SampleDraw draw =
      draw_sample(op.sampling, *ctx.data<Cursor>(op.cursor), static_cast<int>(row), input);
  ctx.data<RandomKey>(op.keys)[row] = draw.key;
  ctx.data(op.row_mask)[row] = draw.sample < 0 ? 0 : 1;

  const auto load_input = [&](const auto* stored) {
    load_values(stored, ctx.data(op.input_normalization), draw, true, input,
                ctx.data(op.inputs) + row * input.sample_size());
  };
  if (op.stored_inputs.type == DType::i32) {
    load_labels(ctx.data<int>(op.stored_inputs), draw, input,
                ctx.data<int>(op.inputs) + row * input.sample_size());
  } else {
    op.stored_inputs.type == DType::u8 ? load_input(ctx.data<std::uint8_t>(op.stored_inputs))
                                       : load_input(ctx.data(op.stored_inputs));
  }

  const SampleDraw target_draw = target.is_spatial() ? draw : draw.without_augmentation();
  const std::int64_t first = row * target.sample_size();
  if (op.targets.type == DType::i32) {
    load_labels(ctx.data<int>(op.stored_targets), target_draw, target, ctx.data<int>(op.targets) + first);
  } else {
    load_values(ctx.data(op.stored_targets), ctx.data(op.target_normalization), target_draw, false, target,
                ctx.data(op.targets) + first);
  }
}

void load_batch(const LoadBatch& op, const Context& ctx) {
  const StepTimes::Nanoseconds start = now();
  ctx.parallel_for(op.inputs.shape.n, 4 * op.inputs.shape.sample_size(),
                   [&](std::int64_t row) { load_row(op, ctx, row); });
  auto* times = ctx.data<StepTimes>(op.times);
  if (times == nullptr) return;
  times->loading += now() - start;
  if (ctx.data<Cursor>(op.cursor)->rows_done == 0) times->total -= start;
}

void advance_rows(const AdvanceRows& op, const Context& ctx) {
  ctx.data<Cursor>(op.cursor)->rows_done += op.rows;
}

void draw_mix_cpu(const DrawMix& op, const Context& ctx) {
  *ctx.data<MixDraw>(op.draw) = draw_mix(op.sampling, ctx.data<Cursor>(op.cursor)->step, op.image);
}

void mix_rows(const MixRows& op, const Context& ctx) {
  const auto mix = [&](const auto* x) {
    ctx.fill(op.y, [x, draw = *ctx.data<MixDraw>(op.draw), shape = op.y.shape](std::int64_t i) {
      return mixed_value(draw, x, shape, i / shape.sample_size(), i % shape.sample_size());
    });
  };
  op.x.type == DType::i32 ? mix(ctx.data<int>(op.x)) : mix(ctx.data(op.x));
}

const Registration batch_kernels([] { register_kernels(draw_mix_cpu, mix_rows, load_batch, advance_rows); });

}  // namespace
}  // namespace gputrain::nn::cpu
