// The main rule fuses a chain. Its head is a batch norm or a bias. Its tail is what follows directly and can
// share the head's pass over memory: a ReLU, with either a sum before it or a max pool after it. The chain's
// gradient ops are fused along with it.
#include "nn/passes/fuse.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "nn/passes/unfold.hpp"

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

class Fuser {
 public:
  Fuser(Graph& graph, const Program& program, const FusionOptions& options)
      : graph_(graph), program_(program), options_(options) {
    for (const Op& op : program) {
      // A fused ReLU saves a mask, so its gradient does not count as a reader of the ReLU's output.
      const auto* grad = op.get_if<ActivationGrad>();
      const bool uses_mask = grad != nullptr && grad->kind == ActivationKind::relu;
      for (const Tensor& read : uses_mask ? std::vector{grad->dy} : op.access().reads)
        ++reader_counts_[read.buffer];
    }
  }

  Program run() {
    for (const Op& op : program_) {
      if (!replacements_.contains(&op)) rewrite(&op);
      append(result_, replacements_[&op]);
    }
    return std::move(result_);
  }

 private:
  // Ops are passed as pointers into the program, so that their neighbours can be reached.
  void rewrite(const Op* op) {
    if (op->is<Linear>()) return rewrite_linear(op);
    if (op->is<BatchNorm>()) return rewrite_batch_norm(op);
    if (op->is<AddBias>()) return rewrite_bias(op);
    if (op->is<Loss>()) return rewrite_loss(op->get<Loss>());
    if (op->is<AllReduce>()) return rewrite_all_reduce(op->get<AllReduce>());
    // A BiasGrad that no chain has taken belongs to a linear layer, which has few rows.
    if (const auto* grad = op->get_if<BiasGrad>()) return emit(ColumnSums{grad->dy, grad->dbias});
    emit(*op);
  }

  void rewrite_linear(const Op* op) {
    const auto& linear = op->get<Linear>();
    const auto* next = sole_consumer<Activation>(op, linear.y);
    if (next == nullptr || next->kind != ActivationKind::relu) return emit(linear);
    remove(op + 1);
    emit(LinearRelu{{linear.x, linear.weight, linear.bias, next->y}});
  }

  void rewrite_batch_norm(const Op* op) {
    const auto& norm = op->get<BatchNorm>();
    const Tensor partials = norm.training ? add_partials(norm.x.shape) : Tensor{};
    if (norm.training) emit(ChannelMoments{norm.x, partials});
    emit(FinishNorm{norm, partials});
    ChainGrads grads;
    grads.norm = take_grad<BatchNormGrad>(grads, [&](const auto& grad) { return grad.saved == norm.saved; });
    const Affine head{norm.x, row_of(norm.saved, BatchNorm::saved_scale),
                      row_of(norm.saved, BatchNorm::saved_shift)};
    rewrite_chain(op, head, norm.y, grads);
  }

  void rewrite_bias(const Op* op) {
    const auto& bias = op->get<AddBias>();
    ChainGrads grads;
    grads.bias = take_grad<BiasGrad>(grads, [&](const auto& grad) { return grad.forward_output == bias.y; });
    rewrite_chain(op, {bias.x, {}, bias.bias}, bias.y, grads);
  }

  // Only the all-reduces that outlast the backward pass cost time, so only the last one is timed.
  void rewrite_all_reduce(const AllReduce& op) {
    if (op.is_last) emit(StartExchange{op.values, op.times});
    emit(op.is_last ? op : AllReduce{op.values});
  }

  void rewrite_loss(const Loss& op) {
    constexpr std::int64_t max_blocks = 2048;
    BlockLoss loss{op, static_cast<int>(std::bit_ceil(std::min<unsigned>(op.output.shape.c, 32)))};
    const std::int64_t blocks =
        ceil_div<std::int64_t>(op.output.shape.pixels() * loss.threads_per_pixel, BlockLoss::threads);
    loss.loss.totals = graph_.add({1, 1, static_cast<int>(std::min(blocks, max_blocks)), 2}, DType::f32);
    emit(loss);
    emit(ColumnSums{loss.loss.totals, op.totals});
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
    Program& ops = replacements_[grads.earliest];
    ops.emplace_back(sums);

    Tensor coefficients;
    if (norm != nullptr) {
      coefficients = graph_.add({3, 1, 1, head_dy.shape.c}, DType::f32);
      ops.emplace_back(FinishNormGrad{sums.partials, norm->saved, norm->dgamma, norm->dbeta, coefficients,
                                      norm->training ? head_dy.shape.pixels() : 0});
    } else {
      ops.emplace_back(
          ColumnSums{sums.partials.reshaped(sums.partials.shape.with_rows(1)), grads.bias->dbias});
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

  // Returns the op right after `op` if it is a Next and the only reader of y, and otherwise null.
  template <class Next>
  const Next* sole_consumer(const Op* op, const Tensor& y) {
    if (!options_.enabled || op == &program_.back() || !has_one_reader(y)) return nullptr;
    const std::vector<Tensor>& reads = op[1].access().reads;
    return std::ranges::count(reads, y.buffer, &Tensor::buffer) > 0 ? op[1].get_if<Next>() : nullptr;
  }

  // Removes the first Grad that matches from the program, and returns it. A chain's gradient ops are taken
  // from the head to the tail, so each lies before the one taken last.
  template <class Grad, class Matches>
  const Grad* take_grad(ChainGrads& grads, Matches matches) {
    for (const Op& op : program_) {
      const auto* grad = op.get_if<Grad>();
      if (grad == nullptr || !matches(*grad)) continue;
      remove(&op);
      grads.earliest = &op;
      return grad;
    }
    return nullptr;
  }

  // A reduction gets as many blocks as the GPU runs at once, unless the tensor is too small to occupy them.
  Tensor add_partials(const Shape& shape) {
    using Geometry = ReductionGeometry;
    const int packs = shape.c / pack_width(shape.c);
    const int across = std::min(static_cast<int>(std::bit_ceil<unsigned>(packs)), Geometry::max_packs_across);
    const int resident =
        options_.multiprocessors * Geometry::blocks_per_multiprocessor / ceil_div(packs, across);
    const std::int64_t useful = ceil_div<std::int64_t>(shape.pixels(), 4 * Geometry::threads / across);
    return graph_.add({2, 1, static_cast<int>(std::clamp<std::int64_t>(resident, 1, useful)), shape.c},
                      DType::f32);
  }

  static Tensor row_of(const Tensor& table, int row) {
    return table.slice(std::int64_t{row} * table.shape.c, vector_shape(table.shape.c));
  }
  // A persistent tensor never counts, since the host or another program may read it.
  bool has_one_reader(const Tensor& tensor) {
    return graph_.is_temporary(tensor) && reader_counts_[tensor.buffer] == 1;
  }
  void emit(const Op& op) { result_.push_back(op); }
  void remove(const Op* op) { replacements_.try_emplace(op); }

  Graph& graph_;
  const Program& program_;
  FusionOptions options_;
  std::map<int, int> reader_counts_;           // By buffer.
  std::map<const Op*, Program> replacements_;  // What to emit in place of ops that are still to come.
  Program result_;
};

}  // namespace

Program fuse(Graph& graph, const Program& program, const FusionOptions& options) {
  Program fused = Fuser(graph, program, options).run();
  return options.enabled ? unfold_thin_convolutions(graph, fused) : fused;
}

Program fuse_moments(Graph& graph, Program program,
                     const std::function<bool(const ConvMoments&)>& has_kernel) {
  for (auto op = program.begin(); op + 1 < program.end(); ++op) {
    const auto* conv = op[0].get_if<Conv>();
    const auto* moments = op[1].get_if<ChannelMoments>();
    if (conv == nullptr || moments == nullptr || moments->x != conv->y) continue;
    const ConvMoments fused{*conv, graph.add({2, 1, 1, conv->y.shape.c}, DType::f32)};
    if (!has_kernel(fused)) continue;
    op[0] = fused;
    op[2] = FinishNorm{op[2].get<FinishNorm>().norm, fused.partials, false};
    program.erase(op + 1);
  }
  return program;
}

}  // namespace gputrain::nn
