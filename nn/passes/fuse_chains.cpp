// A chain is a head and a Pointwise, of which one may be missing. The head is a batch norm, a bias or a
// scale. A sum or a pool after the chain joins its kernel. In the backward pass, so do the sum and the pool
// that make its gradient.
#include "nn/passes/fuse.hpp"

namespace gputrain::nn {
namespace {

// One thread computes a whole window of a fused pool.
constexpr int max_fused_window = 64;

// The gradient op of a chain's head, or null if no gradient flows through it.
struct HeadGrad {
  const Op* op = nullptr;
  Tensor dy;
};

class ChainFuser final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Op* op) override {
    if (const auto* pointwise = op->get_if<Pointwise>())
      return rewrite_chain(op, {pointwise->x}, pointwise, {});
    if (const auto* scale = op->get_if<ScaleChannels>()) {
      const HeadGrad grad =
          take_head_grad<ScaleChannelsGrad>([&](const auto& other) { return other.forward.y == scale->y; });
      const Pointwise* run = run_after(op, scale->y);
      return rewrite_chain(run != nullptr ? op + 1 : op, {scale->x, scale->scale}, run, grad);
    }
    if (const auto* norm = op->get_if<BatchNorm>(); norm != nullptr && run_after(op, norm->y) != nullptr) {
      const HeadGrad grad =
          take_head_grad<BatchNormGrad>([&](const auto& other) { return other.saved == norm->saved; });
      return rewrite_chain(op + 1, emit_statistics(*norm), run_after(op, norm->y), grad);
    }
    if (const auto* bias = op->get_if<AddBias>(); bias != nullptr && run_after(op, bias->y) != nullptr) {
      const HeadGrad grad =
          take_head_grad<BiasGrad>([&](const auto& other) { return other.forward_output == bias->y; });
      return rewrite_chain(op + 1, {bias->x, {}, bias->bias}, run_after(op, bias->y), grad);
    }
    emit(*op);
  }

  const Pointwise* run_after(const Op* op, const Tensor& y) {
    const auto* run = sole_consumer<Pointwise>(op, y);
    return run != nullptr && run->x == y ? run : nullptr;
  }

  template <class Grad, class Matches>
  HeadGrad take_head_grad(Matches matches) {
    const Op* op = take<Grad>(matches);
    return op != nullptr ? HeadGrad{op, op->get<Grad>().dy} : HeadGrad{};
  }

  // `last` is the chain's last op.
  void rewrite_chain(const Op* last, const Affine& head, const Pointwise* run, HeadGrad head_grad) {
    remove(last);
    Chain chain = run != nullptr ? Chain{head, run->keys, run->run} : Chain{head};
    const Tensor y = last->access().writes.front();
    const Op* run_grad = take<PointwiseGrad>([&](const auto& grad) { return grad.forward.y == y; });
    const Op* first_grad = run_grad != nullptr ? run_grad : head_grad.op;
    Upstream upstream = emit_forward(last, chain, y, first_grad != nullptr);
    if (first_grad == nullptr) return;

    const Tensor dy = run_grad != nullptr ? run_grad->get<PointwiseGrad>().dy : head_grad.dy;
    const Tensor dz = run_grad != nullptr ? run_grad->get<PointwiseGrad>().dx : head_grad.dy;
    // A linear layer adds its bias itself, but that bias's gradient is best summed where dz is made.
    if (head_grad.op == nullptr && options_.enabled)
      head_grad =
          take_head_grad<BiasGrad>([&](const auto& grad) { return grad.dy == dz && !grad.forward_output; });
    if (!upstream.other_dy) upstream = take_upstream(first_grad, dy, head_grad.op != nullptr);
    const bool stores_total = upstream.dy != dy && !has_one_reader(dy);
    if (!chain.run.is_nonlinear() && !chain.head.scale) chain.head = {};
    remove(first_grad) =
        gradient_ops({chain, upstream, y.shape, {}, stores_total ? dy : Tensor{}}, head_grad.op, dz);
  }

  // Returns the gradient that a fused max pool passes back, or else an empty Upstream.
  Upstream emit_forward(const Op* last, const Chain& chain, const Tensor& y, bool has_grads) {
    const auto joins = [&](const auto* pool) {
      return pool != nullptr && pool->x == y && pool->window.tiles() && pool->window.area() > 1 &&
             pool->window.area() <= max_fused_window;
    };
    Upstream upstream;
    if (const auto* add = sole_consumer<Add>(last, y); add != nullptr && add->y.shape == y.shape) {
      emit(ApplyChain{chain, add->a == y ? add->b : add->a, add->y});
    } else if (const auto* mean = sole_consumer<AvgPool>(last, y); joins(mean)) {
      emit(PoolChain{chain, mean->window.kernel, false, {}, mean->y});
    } else if (const auto* max = sole_consumer<MaxPool>(last, y); joins(max)) {
      if (has_grads) {
        const Op* grad = take<MaxPoolGrad>([&](const auto& other) { return other.argmax == max->argmax; });
        upstream = {{}, grad->get<MaxPoolGrad>().dy, graph_.add(max->y.shape, DType::u8), max->window.kernel};
      }
      emit(PoolChain{chain, max->window.kernel, true, upstream.argmax, max->y});
    } else {
      emit(ApplyChain{chain, {}, y});
      return upstream;
    }
    remove(last + 1);
    return upstream;
  }

  // Removes the sum and the average pool's gradient that make dy, where the chain's kernels can do their
  // work.
  Upstream take_upstream(const Op* first_grad, const Tensor& dy, bool can_store_total) {
    if (!options_.enabled || !(can_store_total || has_one_reader(dy))) return {dy};
    Upstream upstream{dy};
    if (const auto* sum = (first_grad - 1)->get_if<Add>(); sum != nullptr && sum->y == dy) {
      remove(first_grad - 1);
      upstream = {sum->a, sum->b};
    }
    for (int addend = 0; addend < 2; ++addend) {
      const Op* pool = take<AvgPoolGrad>([&](const auto& grad) {
        return grad.dx == upstream.other_dy && grad.window.tiles() && has_one_reader(grad.dx);
      });
      if (pool != nullptr)
        return {upstream.dy, pool->get<AvgPoolGrad>().dy, {}, pool->get<AvgPoolGrad>().window.kernel};
      std::swap(upstream.dy, upstream.other_dy);
    }
    return upstream;
  }

  Program gradient_ops(ChainSums sums, const Op* head_grad, const Tensor& dz) {
    if (head_grad == nullptr) return {ChainInputGrad{sums.chain, sums.upstream, {}, dz}};
    sums.partials = add_partials(sums.shape);
    if (const auto* bias = head_grad->get_if<BiasGrad>()) {
      sums.dx = dz;
      return {sums, ColumnSums{plane_of(sums.partials, 0), bias->dbias}};
    }
    if (const auto* scale = head_grad->get_if<ScaleChannelsGrad>()) {
      sums.dx = scale->dx;
      return {sums, ColumnSums{plane_of(sums.partials, 1), scale->dscale}};
    }
    const auto& norm = head_grad->get<BatchNormGrad>();
    sums.mean = row_of(norm.saved, BatchNorm::saved_mean);
    Program ops{sums};
    const Tensor coefficients = finish_norm_grad(norm, sums.partials, ops);
    ops.emplace_back(ChainInputGrad{sums.chain, sums.total_dy ? Upstream{sums.total_dy} : sums.upstream,
                                    coefficients, norm.dx});
    return ops;
  }
};

}  // namespace

Program fuse_chains(Graph& graph, const Program& program, const FusionOptions& options) {
  return ChainFuser(graph, program, options).run();
}

}  // namespace gputrain::nn
