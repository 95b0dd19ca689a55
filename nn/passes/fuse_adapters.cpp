// Finds the gated linear units that have an adapter on each side, and replaces them by AdaptedGlu.
#include <algorithm>

#include "nn/graph/adapted_glu_ops.hpp"
#include "nn/passes/fuse.hpp"

namespace gputrain::nn {
namespace {

class AdapterFuser final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  // The ops of the forward pass that an AdaptedGlu stands for.
  struct Unit {
    const Op *expand = nullptr, *sum = nullptr, *glu = nullptr, *reduce = nullptr;
  };

  void rewrite(const Op* op) override {
    const Unit unit = op->is<Linear>() ? find_unit(op) : Unit{};
    if (unit.reduce == nullptr) return emit(*op);
    const auto& expand = op->get<Linear>();
    const auto& reduce = unit.reduce->get<Linear>();
    const auto& glu = unit.glu->get<Glu>();
    AdaptedGlu fused{unit.sum->get<Add>().a,
                     expand.x,
                     expand.weight,
                     reduce.weight,
                     glu.y,
                     reduce.y,
                     static_cast<ActivationKind>(glu.run.steps[0].kind)};
    if (!has_kernel(fused)) return emit(*op);
    fused.ranges = count_ranges(fused, 2);
    fused.partials = add_thin_partials(fused, 1);
    const Op* glu_grad = find<GluGrad>([&](const auto& grad) { return grad.x == glu.x; });
    if (glu_grad != nullptr && !replace_grads(fused, glu_grad)) return emit(*op);
    remove(unit.sum);
    remove(unit.glu);
    remove(unit.reduce).emplace_back(fused);
  }

  // An adapter's second product comes right before its layer's own, and then their sum. The first product of
  // the next adapter is the first op to read the unit's result, unless it has dropout.
  Unit find_unit(const Op* expand) {
    if (&program_.back() - expand < 4 || !expand[1].is<Linear>() || !expand[2].is<Add>() ||
        !expand[3].is<Glu>())
      return {};
    const auto& sum = expand[2].get<Add>();
    const auto& glu = expand[3].get<Glu>();
    if (sum.a != expand[1].get<Linear>().y || sum.b != expand->get<Linear>().y || sum.y != glu.x ||
        expand->get<Linear>().bias || !has_one_reader(sum.b))
      return {};
    const Op* reduce = &*std::ranges::find_if(expand + 4, &program_.back(), [&](const Op& op) {
      return std::ranges::count(op.access().reads, glu.y.buffer, &Tensor::buffer) > 0;
    });
    if (!reduce->is<Linear>() || reduce->get<Linear>().x != glu.y || reduce->get<Linear>().bias) return {};
    const auto* after = reduce != &program_.back() ? reduce[1].get_if<Linear>() : nullptr;
    if (after == nullptr || after->x != reduce->get<Linear>().y) return {};
    return {expand, expand + 2, expand + 3, reduce};
  }

  static bool has_kernel(const AdaptedGlu& op) {
    const int rank = op.rank();
    return op.y.type == DType::bf16 && op.y.shape.c % 8 == 0 && rank % 8 == 0 &&
           rank <= AdaptedGlu::max_rank && (op.inner.shape.c == rank || op.inner.shape.c == 2 * rank) &&
           (op.activation == ActivationKind::silu || op.activation == ActivationKind::gelu_tanh);
  }

  // The fused op takes the place of the earliest one that writes a weight's gradient, since an exchange or a
  // sum may follow that at once.
  bool replace_grads(const AdaptedGlu& forward, const Op* glu_grad) {
    const auto& glu = glu_grad->get<GluGrad>();
    const Op* sum = find<Add>([&](const auto& add) { return add.y == glu.dy; });
    if (sum == nullptr) return false;
    const Op* through_a = find<LinearInputGrad>(
        [&](const auto& grad) { return grad.weight == forward.next_a && grad.dx == sum->get<Add>().b; });
    const Op* of_a = find<LinearWeightGrad>([&](const auto& grad) {
      return through_a != nullptr && grad.x == forward.y && grad.dy == through_a->get<LinearInputGrad>().dy;
    });
    const Op* through_b = find<LinearInputGrad>(
        [&](const auto& grad) { return grad.dy == glu.dx && grad.weight == forward.b; });
    const Op* of_b = find<LinearWeightGrad>(
        [&](const auto& grad) { return grad.dy == glu.dx && grad.x == forward.inner; });
    if (of_a == nullptr || through_b == nullptr || of_b == nullptr) return false;
    const int ranges = count_ranges(forward, 1);
    remove(of_a).emplace_back(AdaptedGluGrad{
        forward, sum->get<Add>().a, of_a->get<LinearWeightGrad>().dy, glu.dx,
        through_b->get<LinearInputGrad>().dx, of_b->get<LinearWeightGrad>().dweight,
        of_a->get<LinearWeightGrad>().dweight, ranges, add_thin_partials(forward, 2),
        graph_.add({ranges, forward.slabs(), 3 * forward.padded_rank(), AdaptedGlu::slab_channels},
                   DType::f32)});
    for (const Op* op : {through_a, sum, glu_grad, through_b, of_b}) remove(op);
    return true;
  }

  Tensor add_thin_partials(const AdaptedGlu& op, int results) {
    return graph_.add({op.slabs(), op.tiles(), AdaptedGlu::tile_positions, results * op.padded_rank()},
                      DType::f32);
  }

  // Picks the number whose waves of blocks end soonest. A block starts and ends in about a few tiles' time.
  int count_ranges(const AdaptedGlu& op, int blocks_per_multiprocessor) const {
    constexpr int overhead_in_tiles = 4;
    const int resident = blocks_per_multiprocessor * options_.multiprocessors;
    const auto time_with = [&](int ranges) {
      return ceil_div(op.slabs() * ranges, resident) * (ceil_div(op.tiles(), ranges) + overhead_in_tiles);
    };
    int best = 1;
    for (int ranges = 2; ranges <= std::min(op.tiles(), resident); ++ranges)
      best = time_with(ranges) < time_with(best) ? ranges : best;
    return best;
  }
};

}  // namespace

Program fuse_adapters(Graph& graph, const Program& program, const FusionOptions& options) {
  return options.enabled && options.has_mma ? AdapterFuser(graph, program, options).run() : program;
}

}  // namespace gputrain::nn
