#include "nn/cuda/fuse.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <stdexcept>

#include "nn/cuda/unfold.hpp"

namespace gputrain::nn::cuda {
namespace {

// What follows a batch norm or a bias directly and can share its pass over memory: a ReLU, and either a sum
// before it or a max pool after it.
struct Tail {
  const Add* add = nullptr;
  const Activate* relu = nullptr;
  const MaxPool* pool = nullptr;
  Tensor residual, y;
};

// What a fused forward kernel keeps for the backward ones.
struct Kept {
  Tensor mask, winners, picked;
};

// The gradient ops of a head and its tail. Those of the tail may be absent, and outside training all are.
struct Gradients {
  const Op* first = nullptr;  // in the program
  const MaxPoolGrad* pool = nullptr;
  const ActivateGrad* relu = nullptr;
  const BatchNormGrad* norm = nullptr;
  const BiasGrad* bias = nullptr;
};

class Fuser {
 public:
  Fuser(Graph& graph, const Program& program, const FusionOptions& options)
      : graph_(graph), program_(program), options_(options) {
    for (const Op& op : program) {
      // A fused ReLU keeps a mask in place of its output, so its gradient is no reason to keep that.
      const auto* gradient = std::get_if<ActivateGrad>(&op);
      const bool uses_mask = gradient != nullptr && gradient->kind == Activation::relu;
      for (const Tensor& read : uses_mask ? std::vector{gradient->dy} : access_of(op).reads)
        ++readers_[read.buffer];
    }
  }

  FusedProgram run() {
    for (const Op& op : program_) {
      if (!replacements_.contains(&op)) std::visit([&](const auto& plain) { rewrite(plain, &op); }, op);
      const FusedProgram& replacement = replacements_[&op];
      result_.insert(result_.end(), replacement.begin(), replacement.end());
    }
    return std::move(result_);
  }

 private:
  template <class Plain>
  requires std::is_constructible_v<FusedOp, Plain>
  void rewrite(const Plain& op, const Op* /*place*/) { result_.emplace_back(op); }

  void rewrite(const Linear& op, const Op* place) {
    const auto* next = follower<Activate>(place, op.y);
    if (next == nullptr || next->kind != Activation::relu) return rewrite<Linear>(op, place);
    drop(place + 1);
    result_.emplace_back(LinearRelu{{op.x, op.weight, op.bias, next->y}});
  }

  void rewrite(const BatchNorm& op, const Op* place) {
    const Tensor partials = op.training ? partials_for(op.x.shape) : Tensor{};
    if (op.training) result_.emplace_back(ChannelMoments{op.x, partials});
    result_.emplace_back(FinishNorm{op, partials});
    Gradients gradients;
    gradients.norm =
        claim<BatchNormGrad>(gradients, [&](const auto& grad) { return grad.saved == op.saved; });
    rewrite_chain({op.x, row_of(op.saved, BatchNorm::saved_scale), row_of(op.saved, BatchNorm::saved_shift)},
                  op.y, place, gradients);
  }

  void rewrite(const AddBias& op, const Op* place) {
    Gradients gradients;
    gradients.bias =
        claim<BiasGrad>(gradients, [&](const auto& grad) { return grad.dbias.offset == op.bias.offset; });
    rewrite_chain({op.x, {}, op.bias}, op.y, place, gradients);
  }

  static void rewrite(const BatchNormGrad& /*op*/, const Op* /*place*/) {
    throw std::logic_error("a batch norm's gradient has no batch norm");
  }

  // Of a linear layer, which has few rows.
  void rewrite(const BiasGrad& op, const Op* /*place*/) { result_.emplace_back(ColumnSums{op.dy, op.dbias}); }

  // Only what outlasts the backward pass costs time.
  void rewrite(const AllReduce& op, const Op* /*place*/) {
    if (op.is_last) result_.emplace_back(StartExchange{op.values, op.times});
    result_.emplace_back(op.is_last ? op : AllReduce{op.values});
  }

  void rewrite(const Loss& op, const Op* /*place*/) {
    BlockLoss blocks{op, static_cast<int>(std::bit_ceil(std::min<unsigned>(op.output.shape.c, 32)))};
    const std::int64_t count =
        ceil_div<std::int64_t>(op.output.shape.pixels() * blocks.lanes, BlockLoss::threads);
    blocks.loss.totals =
        graph_.add({1, 1, static_cast<int>(std::min<std::int64_t>(count, 2048)), 2}, DType::f32);
    result_.emplace_back(blocks);
    result_.emplace_back(ColumnSums{blocks.loss.totals, op.totals});
  }

  void rewrite_chain(const Affine& head, const Tensor& y, const Op* place, Gradients gradients) {
    const Tail tail = claim_tail(place, y);
    Kept kept;
    if (gradients.first != nullptr) {
      claim_tail_gradients(tail, gradients);
      kept = keep_for_gradients(tail, gradients);
      replace_gradients(tail, kept, gradients);
    }
    const bool relu = tail.relu != nullptr;
    if (tail.pool != nullptr) {
      result_.emplace_back(
          ScaleShiftPool{head, kept.winners, kept.picked, kept.mask, tail.y, tail.pool->window, relu});
    } else {
      const Affine residual = absorb_affine(tail.residual);
      result_.emplace_back(ScaleShift{head, residual, kept.mask, tail.y, relu});
    }
  }

  Tail claim_tail(const Op* place, const Tensor& y) {
    Tail tail{.y = y};
    const auto take = [&](const auto* op) {
      drop(++place);
      tail.y = op->y;
      return op;
    };
    if (const auto* add = follower<Add>(place, tail.y); add != nullptr && add->y.shape == y.shape) {
      tail.residual = add->a.buffer == y.buffer ? add->b : add->a;
      tail.add = take(add);
    }
    const auto* relu = follower<Activate>(place, tail.y);
    if (relu != nullptr && relu->kind == Activation::relu && relu->y.shape == y.shape) tail.relu = take(relu);
    const auto* pool = follower<MaxPool>(place, tail.y);
    if (pool != nullptr && tail.add == nullptr &&
        pool->window.kernel.h * pool->window.kernel.w < ScaleShiftPool::no_winner) {
      tail.pool = take(pool);
    }
    return tail;
  }

  void claim_tail_gradients(const Tail& tail, Gradients& gradients) {
    if (tail.relu != nullptr) {
      gradients.relu = claim<ActivateGrad>(gradients, [&](const auto& grad) {
        return grad.kind == Activation::relu && grad.at == tail.relu->y;
      });
    }
    if (tail.pool != nullptr) {
      gradients.pool =
          claim<MaxPoolGrad>(gradients, [&](const auto& grad) { return grad.winners == tail.pool->winners; });
    }
  }

  Kept keep_for_gradients(const Tail& tail, const Gradients& gradients) {
    const Shape& shape = tail.y.shape;
    Kept kept;
    if (tail.relu != nullptr)
      kept.mask = graph_.add(shape.with_channels(shape.c / pack_width(shape.c)), DType::u8);
    if (tail.pool != nullptr) kept.winners = graph_.add(shape, DType::u8);
    if (tail.pool != nullptr && gradients.norm != nullptr) kept.picked = graph_.add_like(tail.y);
    return kept;
  }

  void replace_gradients(const Tail& tail, const Kept& kept, const Gradients& gradients) {
    const BatchNormGrad* norm = gradients.norm;
    const Tensor head_dy = norm != nullptr ? norm->dy : gradients.bias->dy;
    const GradientSums sums = gradient_sums(tail, kept, gradients, head_dy);
    FusedProgram& ops = replacements_[gradients.first];
    ops.emplace_back(sums);

    Tensor coefficients;
    if (norm != nullptr) {
      coefficients = graph_.add({3, 1, 1, head_dy.shape.c}, DType::f32);
      ops.emplace_back(FinishNormGrad{sums.partials, norm->saved, norm->dgamma, norm->dbeta, coefficients,
                                      norm->training ? head_dy.shape.pixels() : 0});
    } else {
      ops.emplace_back(
          ColumnSums{sums.partials.reshaped(sums.partials.shape.with_rows(1)), gradients.bias->dbias});
    }

    const Tensor dz = sums.dz ? sums.dz : sums.dy;
    if (tail.pool != nullptr) {
      ops.emplace_back(PooledInputGrad{dz, kept.winners, norm != nullptr ? norm->x : Tensor{}, coefficients,
                                       norm != nullptr ? norm->dx : head_dy, tail.pool->window});
    } else if (norm != nullptr) {
      ops.emplace_back(NormInputGrad{dz, sums.dz ? Tensor{} : kept.mask, norm->x, coefficients, norm->dx});
    }
  }

  GradientSums gradient_sums(const Tail& tail, const Kept& kept, const Gradients& gradients,
                             const Tensor& head_dy) {
    const bool pooled = gradients.pool != nullptr;
    const bool masked = gradients.relu != nullptr;
    GradientSums sums{.dy = pooled   ? gradients.pool->dy
                            : masked ? gradients.relu->dy
                                     : head_dy,
                      .mask = kept.mask};
    const auto* sum = std::get_if<Add>(gradients.first - 1);
    if (sum != nullptr && sum->y == sums.dy && (pooled || masked) && is_private(sum->y)) {
      drop(gradients.first - 1);
      sums.dy = sum->a;
      sums.other_dy = sum->b;
    }
    // dz is stored if other ops read it, or if that is cheaper than reading both addends again.
    if (pooled && sums.other_dy) sums.dz = graph_.add_like(sums.dy);
    if (!pooled && masked && (sums.other_dy || tail.add != nullptr || gradients.bias != nullptr))
      sums.dz = head_dy;
    if (gradients.norm != nullptr) {
      sums.x = pooled ? kept.picked : gradients.norm->x;
      sums.mean = row_of(gradients.norm->saved, BatchNorm::saved_mean);
    }
    sums.partials = partials_for(sums.dy.shape);
    return sums;
  }

  // A shortcut that ends in a batch norm is normalised as it is added, and never stored.
  Affine absorb_affine(const Tensor& residual) {
    if (!residual || !is_private(residual)) return {residual};
    const auto maker = std::ranges::find_if(result_, [&](const FusedOp& op) {
      const auto* affine = std::get_if<ScaleShift>(&op);
      return affine != nullptr && affine->y == residual && !affine->relu && !affine->residual.x;
    });
    if (maker == result_.end()) return {residual};
    const Affine affine = std::get<ScaleShift>(*maker).main;
    result_.erase(maker);
    return affine;
  }

  // The op after `place`, if it is a Next and the only reader of y.
  template <class Next>
  const Next* follower(const Op* place, const Tensor& y) {
    if (!options_.enabled || place == &program_.back() || !is_private(y)) return nullptr;
    const std::vector<Tensor> reads = access_of(place[1]).reads;
    return std::ranges::find(reads, y.buffer, &Tensor::buffer) != reads.end() ? std::get_if<Next>(place + 1)
                                                                              : nullptr;
  }

  template <class Gradient, class Matches>
  const Gradient* claim(Gradients& gradients, Matches matches) {
    for (const Op& op : program_) {
      const auto* gradient = std::get_if<Gradient>(&op);
      if (gradient == nullptr || !matches(*gradient)) continue;
      drop(&op);
      gradients.first = &op;  // a chain's are claimed from the head on, which is from the last to the first
      return gradient;
    }
    return nullptr;
  }

  Tensor partials_for(const Shape& shape) {
    const int packs = shape.c / pack_width(shape.c);
    const int across =
        std::min(static_cast<int>(std::bit_ceil<unsigned>(packs)), ReductionShape::max_packs_across);
    const int resident =
        options_.multiprocessors * ReductionShape::blocks_per_multiprocessor / ceil_div(packs, across);
    const std::int64_t useful = ceil_div<std::int64_t>(shape.pixels(), 4 * ReductionShape::threads / across);
    return graph_.add({2, 1, static_cast<int>(std::clamp<std::int64_t>(resident, 1, useful)), shape.c},
                      DType::f32);
  }

  static Tensor row_of(const Tensor& table, int row) {
    return table.slice(std::int64_t{row} * table.shape.c, vector_shape(table.shape.c));
  }
  bool is_private(const Tensor& tensor) {
    return graph_.is_temporary(tensor) && readers_[tensor.buffer] == 1;
  }
  void drop(const Op* place) { replacements_[place]; }

  Graph& graph_;
  const Program& program_;
  FusionOptions options_;
  std::map<int, int> readers_;                      // by buffer
  std::map<const Op*, FusedProgram> replacements_;  // for ops further on
  FusedProgram result_;
};

}  // namespace

FusedProgram fuse(Graph& graph, const Program& program, const FusionOptions& options) {
  FusedProgram fused = Fuser(graph, program, options).run();
  return options.enabled ? unfold_thin_convolutions(graph, fused) : fused;
}

FusedProgram fuse_moments(Graph& graph, FusedProgram program,
                          const std::function<bool(const ConvMoments&)>& has_kernel) {
  for (auto op = program.begin(); op + 1 < program.end(); ++op) {
    const auto* conv = std::get_if<Conv>(&op[0]);
    const auto* moments = std::get_if<ChannelMoments>(&op[1]);
    if (conv == nullptr || moments == nullptr || moments->x != conv->y) continue;
    const ConvMoments fused{*conv, graph.add({2, 1, 1, conv->y.shape.c}, DType::f32)};
    if (!has_kernel(fused)) continue;
    op[0] = fused;
    op[2] = FinishNorm{std::get<FinishNorm>(op[2]).norm, fused.partials, true};
    program.erase(op + 1);
  }
  return program;
}

}  // namespace gputrain::nn::cuda
