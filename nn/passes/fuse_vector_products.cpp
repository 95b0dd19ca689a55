// Replaces the linear layers of a program that generates one token by VectorProducts.
#include "nn/graph/attention_ops.hpp"
#include "nn/graph/vector_product.hpp"
#include "nn/passes/fuse.hpp"
#include "nn/passes/simplify.hpp"

namespace gputrain::nn {
namespace {

class VectorFuser final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  bool has_kernel(const Op& op) const {
    const auto* linear = op.get_if<Linear>();
    return linear != nullptr && linear->y.shape.pixels() == 1 && linear->x.size() % 8 == 0 &&
           graph_.buffers[linear->weight.buffer].is_frozen && linear->weight.offset % 8 == 0 &&
           linear->x.bytes() <= VectorProduct::most_input_bytes;
  }

  void rewrite(const Op* op) override {
    if (!op->is<Linear>()) return emit(*op);
    VectorProduct product;
    // An adapter's second product comes right before its layer's own, and then their sum.
    if (const auto& expand = op->get<Linear>(); is_added_to_next(op) && !expand.bias) {
      product = {op[1].get<Linear>(), expand.weight, expand.x};
      product.linear.y = op[2].get<Add>().y;
      remove(++op);
      remove(++op);
    } else if (has_kernel(*op)) {
      product = {expand};
    } else {
      return emit(*op);
    }
    Tensor& y = product.linear.y;
    if (const auto* add = sole_consumer<Add>(op, y); add != nullptr && add->y.shape == y.shape) {
      remove(op + 1);
      product.residual = add->a == y ? add->b : add->a;
      y = add->y;
    }
    const auto norm = std::ranges::find_if(program_, [&](const Op& other) {
      return other.is<LayerNorm>() && other.get<LayerNorm>().y == product.linear.x;
    });
    if (norm != program_.end()) product.norm = norm->get<LayerNorm>();
    emit(product);
  }

  bool is_added_to_next(const Op* op) {
    const Tensor& y = op->get<Linear>().y;
    if (op == &program_.back() || !has_kernel(op[1]) || !has_one_reader(y)) return false;
    const auto* sum = sole_consumer<Add>(op + 1, op[1].get<Linear>().y);
    return sum != nullptr && sum->b == y;
  }
};

}  // namespace

Program fuse_vector_products(Graph& graph, const Program& program, const FusionOptions& options) {
  if (!options.enabled || std::ranges::none_of(program, &Op::is<CachedAttention>)) return program;
  Program fused = VectorFuser(graph, program, options).run();
  remove_dead_ops(graph, fused);
  return fused;
}

}  // namespace gputrain::nn
