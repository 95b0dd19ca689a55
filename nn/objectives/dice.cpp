// dice: the cross-entropy of a map, plus its soft Dice loss.
#include "nn/objectives/dice.hpp"

#include "nn/cpu/kernel.hpp"
#include "nn/objectives/objective.hpp"

namespace gputrain::nn {
namespace {

void append_dice(Loss loss, int /*batch_size*/, Graph& graph, Program& ops) {
  const Shape& shape = loss.output.shape;
  const auto sums_of = [&](int parts) {
    return graph.add({shape.n, parts, shape.c, sizeof(DiceSums) / sizeof(float)}, DType::f32);
  };
  loss.formula = "cross_entropy";
  ops.emplace_back(loss);
  ops.emplace_back(AddDice{loss, graph.add(shape.with_channels(1), DType::f32),
                           sums_of(ceil_div(shape.h * shape.w, AddDice::pixels_per_part)), sums_of(1)});
}

const Registration dice_registration([] {
  register_objective({.name = "dice",
                      .options = {"label_smoothing", "class_weights"},
                      .append_ops = append_dice,
                      .is_device_only = true,
                      .needs_class_maps = true});
  cpu::register_kernel(cpu::run_stages<DiceStage, AddDice>);
});

}  // namespace
}  // namespace gputrain::nn
