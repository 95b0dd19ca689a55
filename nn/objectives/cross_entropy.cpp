// cross_entropy: the loss of a softmax over classes, against a label or against probabilities.
#include "nn/core/logits.hpp"
#include "nn/objectives/pixel_loss.hpp"

namespace gputrain::nn::cpu {
namespace {

LossSums cross_entropy(const Loss& op, const Context& ctx, std::int64_t pixel, float* gradient) {
  const int classes = op.classes();
  const bool has_labels = op.targets.type == DType::i32;
  const int label = has_labels ? ctx.data<int>(op.targets)[pixel] : 0;
  if (has_labels ? label == ignored_label : std::isnan(ctx.data(op.targets)[pixel * classes])) return {};
  const float* logits = ctx.data(op.output) + pixel * op.output.shape.c;
  const auto weight_of = [weights = ctx.data(op.class_weights)](int c) {
    return weights != nullptr ? weights[c] : 1;
  };
  const auto target_of = [&](int c) {
    const float target =
        has_labels ? static_cast<float>(c == label) : ctx.data(op.targets)[pixel * classes + c];
    return smoothed_target(target, op.smoothing, classes, weight_of(c));
  };

  // Without smoothing, all of a label's other targets are zero.
  const bool is_one_hot = has_labels && op.smoothing == 0;
  const int first_target = is_one_hot ? label : 0;
  const int targets_end = is_one_hot ? label + 1 : classes;

  const float largest = logits[index_of_largest(std::span(logits, classes))];
  // A sum in f32 would lose the small terms of a whole vocabulary, so it is taken in blocks.
  constexpr int block = 1024;
  float exp_sum = 0;
  float target_sum = 0;
  for (int first = 0; first < classes; first += block) {
    float exp_part = 0;
    float target_part = 0;
    const int end = std::min(first + block, classes);
    for (int c = first; c < end; ++c) exp_part += std::exp(logits[c] - largest);
    for (int c = std::max(first, first_target); c < std::min(end, targets_end); ++c)
      target_part += target_of(c);
    exp_sum += exp_part;
    target_sum += target_part;
  }
  const float log_sum = std::log(exp_sum);
  LossSums sums{0, has_labels ? weight_of(label) : 1};
  for (int c = 0; c < classes; ++c) gradient[c] = target_sum * std::exp(logits[c] - largest - log_sum);
  for (int c = first_target; c < targets_end; ++c) {
    sums.loss -= target_of(c) * (logits[c] - largest - log_sum);
    gradient[c] -= target_of(c);
  }
  return sums;
}

const Registration cross_entropy_registration([] {
  register_objective({"cross_entropy", TargetKind::classes, {"label_smoothing", "class_weights"}});
  register_kernel(pixel_loss<cross_entropy>, "cross_entropy");
});

}  // namespace
}  // namespace gputrain::nn::cpu
