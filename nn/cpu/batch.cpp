// Loading a batch from the stored samples.
#include "nn/cpu/kernels.hpp"

namespace gputrain::nn::cpu {
namespace {

// Padding is a stored zero, which is black in an image; a hole is zero after normalisation.
template <class Stored>
void load_values(const Stored* stored, const float* normalization, const Draw& drawn, bool with_hole,
                 const Shape& shape, float* values) {
  for (int y = 0; y < shape.h; ++y) {
    for (int x = 0; x < shape.w; ++x) {
      const std::int64_t source = drawn.source_pixel(y, x, shape);
      const bool in_hole = with_hole && drawn.in_hole(y, x);
      for (int c = 0; c < shape.c; ++c) {
        const float value = source < 0 ? 0 : static_cast<float>(stored[source * shape.c + c]);
        *values++ = in_hole ? 0 : value * normalization[c] + normalization[shape.c + c];
      }
    }
  }
}

void load_labels(const int* stored, const Draw& drawn, const Shape& shape, int* labels) {
  for (int pixel = 0; pixel < shape.h * shape.w; ++pixel) {
    const std::int64_t source = drawn.source_pixel(pixel / shape.w, pixel % shape.w, shape);
    labels[pixel] = source < 0 ? ignored_label : stored[source];
  }
}

}  // namespace

void run(const LoadBatch& op, const Context& at) {
  const Shape& input = op.inputs.shape;
  const Shape& target = op.targets.shape;
  const StepTimes::Nanoseconds start = now();
  at.threads->for_each(input.n, 4 * input.sample_size(), [&](std::int64_t row) {
    const Draw drawn = draw(op.sampling, *at.of<Clock>(op.clock), static_cast<int>(row), input);
    at.of<RandomKey>(op.keys)[row] = drawn.dropout;
    at.of(op.present)[row] = drawn.sample < 0 ? 0 : 1;

    float* inputs = at.of(op.inputs) + row * input.sample_size();
    if (op.all_inputs.type == DType::u8) {
      load_values(at.of<std::uint8_t>(op.all_inputs), at.of(op.input_normalization), drawn, true, input,
                  inputs);
    } else {
      load_values(at.of(op.all_inputs), at.of(op.input_normalization), drawn, true, input, inputs);
    }

    const Draw for_target = target.is_spatial() ? drawn : drawn.unmoved();
    const std::int64_t first = row * target.sample_size();
    if (op.targets.type == DType::i32) {
      load_labels(at.of<int>(op.all_targets), for_target, target, at.of<int>(op.targets) + first);
    } else {
      load_values(at.of(op.all_targets), at.of(op.target_normalization), for_target, false, target,
                  at.of(op.targets) + first);
    }
  });
  auto* times = at.of<StepTimes>(op.times);
  if (times == nullptr) return;
  times->loading += now() - start;
  if (at.of<Clock>(op.clock)->rows_done == 0) times->whole -= start;
}

void run(const AdvanceRows& op, const Context& at) { at.of<Clock>(op.clock)->rows_done += op.rows; }

}  // namespace gputrain::nn::cpu
