// Translates the ops that fuse_chains leaves. Its main rule is for ReLUs, whose gradient needs only one bit
// for each value. A head, which is a batch norm or a bias, is fused with a tail: a ReLU, with either a sum
// before it or a max pool after it. Their gradient ops are fused along with them.
#include "nn/passes/fuse.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "nn/graph/learned_ops.hpp"
#include "nn/graph/run_if.hpp"
#include "nn/passes/recompute.hpp"
#include "nn/passes/simplify.hpp"

namespace gputrain::nn {
namespace {

// Any of the ops may be missing.
struct Tail {
  const Add* add = nullptr;
  const Activation* relu = nullptr;
  const MaxPool* pool = nullptr;
  Tensor residual;  // The sum's other operand.
  Tensor y;         // The output of the whole chain.
};

// The tensors that a fused forward kernel keeps for the backward pass.
struct SavedTensors {
  Tensor mask, argmax, x_at_max;
};

// The gradient ops of a chain. All are missing if no gradient flows through its head.
struct ChainGrads {
  const Op* earliest = nullptr;  // The one that comes first in the program.
  const MaxPoolGrad* pool = nullptr;
  const ActivationGrad* relu = nullptr;
  const BatchNormGrad* norm = nullptr;
  const BiasGrad* bias = nullptr;
};

Program fuse_program(Graph& graph, const Program& program, const FusionOptions& options);

class Fuser final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Op* op) override {
    if (op->is<Linear>()) return rewrite_linear(op);
    if (op->is<Add>()) return rewrite_add(op);
    if (op->is<BatchNorm>()) return rewrite_batch_norm(op);
    if (op->is<AddBias>()) return rewrite_bias(op);
    if (op->is<Loss>()) return rewrite_loss(op->get<Loss>());
    if (op->is<FindLearned>() && !options_.can_skip) return rewrite_without_skips(op->get<FindLearned>());
    if (const auto* branch = op->get_if<RunIf>())
      return emit(RunIf{branch->condition, fuse_program(graph_, branch->body, options_)});
    if (op->is<Exchange>()) return rewrite_exchange(op->get<Exchange>());
    if (op->is<LinearInputGrad>()) return rewrite_input_grad(op->get<LinearInputGrad>());
    if (op->is<LinearWeightGrad>()) return rewrite_weight_grad(op->get<LinearWeightGrad>());
    if (op->is<LayerNormGrad>()) return rewrite_layer_norm_grad(op);
    // A BiasGrad that nothing has taken belongs to a linear layer.
    if (const auto* grad = op->get_if<BiasGrad>()) return rewrite_bias_grad(*grad);
    emit(*op);
  }

  void rewrite_linear(const Op* op) {
    Linear linear = op->get<Linear>();
    const auto* next = sole_consumer<Activation>(op, linear.y);
    if (next != nullptr && next->kind == ActivationKind::relu && !linear.fp8) {
      remove(op + 1);
      return emit(FusedLinear{.linear = {linear.x, linear.weight, linear.bias, next->y}, .relu = true});
    }
    if (const auto* gelu = op != &program_.back() ? op[1].get_if<ApplyChain>() : nullptr;
        gelu != nullptr && joins_product(*gelu, linear)) {
      remove(op + 1);
      return emit(FusedLinear{.linear = linear, .activated = gelu->y});
    }
    const auto* add = sole_consumer<Add>(op, linear.y);
    if (add == nullptr || add->y.shape != linear.y.shape) return emit(linear);
    remove(op + 1);
    const Tensor residual = add->a == linear.y ? add->b : add->a;
    linear.y = add->y;
    emit(FusedLinear{.linear = linear, .residual = residual});
  }

  // If these two ops were fused, recomputation would have to keep both addends instead of their sum.
  void rewrite_add(const Op* op) {
    const auto& add = op->get<Add>();
    const auto* norm = options_.enabled && op != &program_.back() ? op[1].get_if<LayerNorm>() : nullptr;
    if (norm == nullptr || norm->x != add.y || std::ranges::any_of(program_, &Op::is<Recompute>))
      return emit(add);
    remove(op + 1);
    emit(AddAndNorm{add.a, add.b, *norm});
  }

  // cuBLASLt's GELU is the form with tanh, and is precise enough only for bf16. Its backward form is no
  // faster than a kernel of its own.
  bool joins_product(const ApplyChain& op, const Linear& linear) const {
    const auto& [head, keys, run] = op.chain;
    const bool is_only_gelu = run.count == 1 && run.steps[0].kind == PointwiseStep::gelu_tanh &&
                              !head.scale && !head.shift && !op.residual;
    return options_.enabled && is_only_gelu && head.x == linear.y && op.y.type == DType::bf16 &&
           !linear.fp8 && linear.y.shape.c % 8 == 0 && linear.weight.shape.sample_size() % 8 == 0;
  }

  // In a transformer, a norm's gradient joins that of the residual stream. The sum is also the gradient of
  // the linear layer that last added to the stream, so the same kernel sums it for that layer's bias.
  void rewrite_layer_norm_grad(const Op* op) {
    const auto& grad = op->get<LayerNormGrad>();
    const Shape& shape = grad.dx.shape;
    const auto blocks =
        static_cast<int>(std::clamp<std::int64_t>(shape.pixels() / 16, 1, 2L * options_.multiprocessors));
    LayerNormSums sums{grad.forward, grad.dy, {}, grad.dx};
    if (const auto* add = sole_consumer<Add>(op, grad.dx); add != nullptr && add->y.shape == shape) {
      remove(op + 1);
      sums.other_dx = add->a == grad.dx ? add->b : add->a;
      sums.dx = add->y;
    }
    const Op* bias =
        take<BiasGrad>([&](const auto& other) { return options_.enabled && other.dy == sums.dx; });
    if (grad.dweight || grad.dbias || bias != nullptr)
      sums.partials = graph_.add({LayerNormSums::planes, 1, blocks, shape.c}, DType::f32);
    emit(sums);
    if (grad.dweight) emit(ColumnSums{plane_of(sums.partials, LayerNormSums::of_dweight), grad.dweight});
    if (grad.dbias) emit(ColumnSums{plane_of(sums.partials, LayerNormSums::of_dbias), grad.dbias});
    if (bias != nullptr)
      emit(ColumnSums{plane_of(sums.partials, LayerNormSums::of_dx), bias->get<BiasGrad>().dbias});
  }

  void rewrite_bias_grad(const BiasGrad& op) {
    constexpr std::int64_t max_rows_for_one_kernel = 4096;
    if (op.dy.shape.pixels() <= max_rows_for_one_kernel) return emit(ColumnSums{op.dy, op.dbias});
    const Tensor partials = add_partials(op.dy.shape);
    emit(GradientSums{.dy = op.dy, .partials = partials});
    emit(ColumnSums{plane_of(partials, 0), op.dbias});
  }

  void rewrite_batch_norm(const Op* op) {
    const auto& norm = op->get<BatchNorm>();
    const Affine head = emit_statistics(norm);
    ChainGrads grads;
    grads.norm = take_grad<BatchNormGrad>(grads, [&](const auto& grad) { return grad.saved == norm.saved; });
    rewrite_chain(op, head, norm.y, grads);
  }

  void rewrite_bias(const Op* op) {
    const auto& bias = op->get<AddBias>();
    ChainGrads grads;
    grads.bias = take_grad<BiasGrad>(grads, [&](const auto& grad) { return grad.forward_output == bias.y; });
    rewrite_chain(op, {bias.x, {}, bias.bias}, bias.y, grads);
  }

  // If all chunks must run, the largest take every token and the others go.
  void rewrite_without_skips(FindLearned op) {
    for (int chunk = 0; chunk < op.sizes.count(); ++chunk) {
      const Op* branch =
          take<RunIf>([&](const auto& other) { return op.span_of(chunk).contains(other.condition); });
      if (chunk < op.sizes.repeats)
        remove(branch) = fuse_program(graph_, branch->get<RunIf>().body, options_);
    }
    op.sizes.halvings = 0;
    emit(op);
  }

  // Only the exchanges that outlast the backward pass cost time, so only the last bucket is timed.
  void rewrite_exchange(Exchange op) {
    const Tensor times = std::exchange(op.times, {});
    if (op.is_last) emit(TimeExchange{op.values, times});
    emit(op);
    if (op.is_last) emit(TimeExchange{op.values, times, true});
  }

  // Layers that read the same sequence add up their gradients within the later product.
  void rewrite_input_grad(LinearInputGrad op) {
    if (!options_.enabled || op.fp8 || !op.dy.shape.is_spatial() || !has_one_reader(op.dx)) return emit(op);
    if (merge_adapter_into(op)) return;
    const Op* sum = take<Add>([&](const auto& add) { return add.b == op.dx && add.a != add.y; });
    if (sum == nullptr) return emit(op);
    op.addend = sum->get<Add>().a;
    op.dx = sum->get<Add>().y;
    remove(sum).emplace_back(op);
  }

  // With an adapter, dx is dy W + (dy B) A. If dx is larger than W, dy (W + B A) moves fewer bytes. The
  // forward pass does not do the same, since rounding that sum would lose a small adapter.
  bool merge_adapter_into(const LinearInputGrad& op) {
    const auto find_grad_from = [&](const Tensor& dy) -> const LinearInputGrad* {
      const auto found = std::ranges::find_if(program_, [&](const Op& other) {
        const auto* grad = other.get_if<LinearInputGrad>();
        return grad != nullptr && grad->dy == dy && grad->dx != op.dx;
      });
      return found != program_.end() ? &found->get<LinearInputGrad>() : nullptr;
    };
    const LinearInputGrad* b = op.dx.size() > op.weight.size() ? find_grad_from(op.dy) : nullptr;
    const LinearInputGrad* a = b != nullptr ? find_grad_from(b->dx) : nullptr;
    if (a == nullptr || !has_one_reader(a->dx)) return false;
    const Op* sum = take<Add>([&](const auto& add) { return add.a == op.dx && add.b == a->dx; });
    if (sum == nullptr) return false;
    take<LinearInputGrad>([&](const auto& grad) { return &grad == a; });
    const Tensor merged = graph_.add_like(op.weight);
    remove(sum) = {LinearInputGrad{b->weight, a->weight, merged, false, op.weight},
                   LinearInputGrad{op.dy, merged, sum->get<Add>().y}};
    return true;
  }

  // The product adds to a gradient that an earlier pass or another layer has begun.
  void rewrite_weight_grad(LinearWeightGrad op) {
    const Op* sum = options_.enabled && has_one_reader(op.dweight)
                        ? take<Add>([&](const auto& add) { return add.b == op.dweight && add.a == add.y; })
                        : nullptr;
    if (sum != nullptr) op.dweight = op.addend = sum->get<Add>().y;
    emit(op);
  }

  void rewrite_loss(const Loss& op) {
    const int channels = op.output.shape.c;
    if (op.formula == "cross_entropy" && op.targets.type == DType::i32 && !op.class_weights &&
        channels >= 4096 && pack_width(channels) > 1)
      return rewrite_wide_loss(op);
    constexpr std::int64_t max_blocks = 2048;
    const auto threads_per_pixel = static_cast<int>(std::bit_ceil(std::min<unsigned>(channels, 32)));
    const auto blocks =
        ceil_div<std::int64_t>(op.output.shape.pixels() * threads_per_pixel, BlockLoss::threads);
    emit_loss(BlockLoss{op, threads_per_pixel}, std::min(blocks, max_blocks));
  }

  // The kernel reads each pixel twice. Few blocks run at once, so that the second read finds it in the L2
  // cache.
  void rewrite_wide_loss(const Loss& op) {
    const int per_multiprocessor = op.output.shape.c <= 1 << 16 ? 2 : 1;
    const int resident = per_multiprocessor * options_.multiprocessors;
    emit_loss(WideLoss{op, 1024 / per_multiprocessor},
              std::min<std::int64_t>(resident, op.output.shape.pixels()));
  }

  // Each thread block writes totals of its own, and a second kernel adds them up.
  template <class Body>
  void emit_loss(Body op, std::int64_t blocks) {
    const Tensor totals =
        std::exchange(op.loss.totals, graph_.add({1, 1, static_cast<int>(blocks), 2}, DType::f32));
    emit(op);
    emit(ColumnSums{op.loss.totals, totals});
  }

  void rewrite_chain(const Op* head_op, const Affine& head, const Tensor& head_y, ChainGrads grads) {
    const Tail tail = take_tail(head_op, head_y);
    SavedTensors saved;
    if (grads.earliest != nullptr) {
      take_tail_grads(tail, grads);
      saved = add_saved_tensors(tail, grads);
      replace_grads(tail, saved, grads);
    }
    const bool relu = tail.relu != nullptr;
    if (tail.pool != nullptr) {
      emit(ScaleShiftPool{head, saved.argmax, saved.x_at_max, saved.mask, tail.y, tail.pool->window, relu});
    } else {
      const Affine residual = inline_affine(tail.residual);
      emit(ScaleShift{head, residual, saved.mask, tail.y, relu});
    }
  }

  // Removes the ops of the tail from the program, and returns them.
  Tail take_tail(const Op* last, const Tensor& head_y) {
    Tail tail{.y = head_y};
    const auto take = [&](const auto* next) {
      remove(++last);
      tail.y = next->y;
      return next;
    };
    if (const auto* add = sole_consumer<Add>(last, tail.y); add != nullptr && add->y.shape == head_y.shape) {
      tail.residual = add->a.buffer == head_y.buffer ? add->b : add->a;
      tail.add = take(add);
    }
    const auto* relu = sole_consumer<Activation>(last, tail.y);
    if (relu != nullptr && relu->kind == ActivationKind::relu && relu->y.shape == head_y.shape)
      tail.relu = take(relu);
    const auto* pool = sole_consumer<MaxPool>(last, tail.y);
    if (pool != nullptr && tail.add == nullptr && pool->window.area() < ScaleShiftPool::no_argmax) {
      tail.pool = take(pool);
    }
    return tail;
  }

  void take_tail_grads(const Tail& tail, ChainGrads& grads) {
    if (tail.relu != nullptr) {
      grads.relu = take_grad<ActivationGrad>(grads, [&](const auto& grad) {
        return grad.kind == ActivationKind::relu && grad.saved == tail.relu->y;
      });
    }
    if (tail.pool != nullptr) {
      grads.pool =
          take_grad<MaxPoolGrad>(grads, [&](const auto& grad) { return grad.argmax == tail.pool->argmax; });
    }
  }

  SavedTensors add_saved_tensors(const Tail& tail, const ChainGrads& grads) {
    const Shape& shape = tail.y.shape;
    SavedTensors saved;
    if (tail.relu != nullptr)
      saved.mask = graph_.add(shape.with_channels(shape.c / pack_width(shape.c)), DType::u8);
    if (tail.pool != nullptr) saved.argmax = graph_.add(shape, DType::u8);
    if (tail.pool != nullptr && grads.norm != nullptr) saved.x_at_max = graph_.add_like(tail.y);
    return saved;
  }

  void replace_grads(const Tail& tail, const SavedTensors& saved, const ChainGrads& grads) {
    const BatchNormGrad* norm = grads.norm;
    const Tensor head_dy = norm != nullptr ? norm->dy : grads.bias->dy;
    const GradientSums sums = make_gradient_sums(tail, saved, grads, head_dy);
    Program& ops = remove(grads.earliest);
    ops.emplace_back(sums);

    Tensor coefficients;
    if (norm != nullptr) {
      coefficients = finish_norm_grad(*norm, sums.partials, ops);
    } else {
      ops.emplace_back(ColumnSums{plane_of(sums.partials, 0), grads.bias->dbias});
    }

    const Tensor dz = sums.dz ? sums.dz : sums.dy;
    if (tail.pool != nullptr) {
      ops.emplace_back(PooledInputGrad{dz, saved.argmax, norm != nullptr ? norm->x : Tensor{}, coefficients,
                                       norm != nullptr ? norm->dx : head_dy, tail.pool->window});
    } else if (norm != nullptr) {
      ops.emplace_back(NormInputGrad{dz, sums.dz ? Tensor{} : saved.mask, norm->x, coefficients, norm->dx});
    }
  }

  GradientSums make_gradient_sums(const Tail& tail, const SavedTensors& saved, const ChainGrads& grads,
                                  const Tensor& head_dy) {
    const bool pooled = grads.pool != nullptr;
    const bool masked = grads.relu != nullptr;
    GradientSums sums{.dy = pooled ? grads.pool->dy : masked ? grads.relu->dy : head_dy, .mask = saved.mask};
    // If the chain's output had two readers, the kernel also adds their gradients.
    const auto* sum = (grads.earliest - 1)->get_if<Add>();
    if (sum != nullptr && sum->y == sums.dy && (pooled || masked) && has_one_reader(sum->y)) {
      remove(grads.earliest - 1);
      sums.dy = sum->a;
      sums.other_dy = sum->b;
    }
    // dz is stored if other ops read it, or if that is cheaper than reading both addends again.
    if (pooled && sums.other_dy) sums.dz = graph_.add_like(sums.dy);
    if (!pooled && masked && (sums.other_dy || tail.add != nullptr || grads.bias != nullptr))
      sums.dz = head_dy;
    if (grads.norm != nullptr) {
      sums.x = pooled ? saved.x_at_max : grads.norm->x;
      sums.mean = row_of(grads.norm->saved, BatchNorm::saved_mean);
    }
    sums.partials = add_partials(sums.dy.shape);
    return sums;
  }

  // A shortcut that ends in a batch norm is normalised as it is added, so its output is never stored.
  Affine inline_affine(const Tensor& residual) {
    if (!residual || !has_one_reader(residual)) return {residual};
    const auto producer = std::ranges::find_if(result_, [&](const Op& op) {
      const auto* affine = op.get_if<ScaleShift>();
      return affine != nullptr && affine->y == residual && !affine->relu && !affine->residual.x;
    });
    if (producer == result_.end()) return {residual};
    const Affine affine = producer->get<ScaleShift>().main;
    result_.erase(producer);
    return affine;
  }

  // Removes the first Grad that matches from the program, and returns it. A chain's gradient ops are taken
  // from the head to the tail, so each lies before the one taken last.
  template <class Grad, class Matches>
  const Grad* take_grad(ChainGrads& grads, Matches matches) {
    const Op* op = take<Grad>(matches);
    if (op == nullptr) return nullptr;
    grads.earliest = op;
    return &op->get<Grad>();
  }
};

Program fuse_program(Graph& graph, const Program& program, const FusionOptions& options) {
  const Program adapted = fuse_adapters(graph, fuse_vector_products(graph, program, options), options);
  const Program chained = fuse_chains(graph, adapted, options);
  Program fused = Fuser(graph, chained, options).run();
  return options.enabled ? unfold_thin_convolutions(graph, fused) : fused;
}

}  // namespace

FusedPrograms fuse(Graph& graph, const FusionOptions& options) {
  FusedPrograms fused;
  for (const Program& program : graph.programs) {
    fused.programs.push_back(fuse_program(graph, program, options));
    if (options.enabled) hoist_constants(graph, fused.programs.back(), fused.preparation);
  }
  quantize_products(graph, fused);
  return fused;
}

Program fuse_stats(Graph& graph, Program program,
                   const std::function<bool(const ConvWithStats&)>& has_kernel) {
  for (auto op = program.begin(); op + 1 < program.end(); ++op) {
    const auto* conv = op[0].get_if<Conv>();
    const auto* stats = op[1].get_if<BatchStats>();
    if (conv == nullptr || stats == nullptr || stats->x != conv->y || !op[2].is<FinishNorm>()) continue;
    const ConvWithStats fused{*conv, graph.add({2, 1, 1, conv->y.shape.c}, DType::f32)};
    if (!has_kernel(fused)) continue;
    op[0] = fused;
    op[2] = FinishNorm{op[2].get<FinishNorm>().norm, fused.partials, false};
    program.erase(op + 1);
  }
  return program;
}

}  // namespace gputrain::nn
