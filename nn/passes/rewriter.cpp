#include "nn/passes/rewriter.hpp"

#include <utility>

namespace gputrain::nn {
namespace {

// A fused ReLU saves a mask, and a fused run is computed again. Their gradients therefore do not count as
// readers of what lies within a chain.
std::vector<Tensor> lasting_reads(const Op& op) {
  if (const auto* grad = op.get_if<PointwiseGrad>()) return {grad->dy};
  const auto* grad = op.get_if<ActivationGrad>();
  return grad != nullptr && grad->kind == ActivationKind::relu ? std::vector{grad->dy} : op.access().reads;
}

}  // namespace

Rewriter::Rewriter(Graph& graph, const Program& program, const FusionOptions& options)
    : graph_(graph), program_(program), options_(options) {
  for (const Op& op : program) {
    for (const Tensor& read : lasting_reads(op)) ++reader_counts_[read.buffer];
  }
}

Program Rewriter::run() {
  for (const Op& op : program_) {
    if (!replacements_.contains(&op)) rewrite(&op);
    append(result_, replacements_[&op]);
  }
  return std::move(result_);
}

Affine Rewriter::emit_statistics(const BatchNorm& norm) {
  Tensor partials = norm.training ? add_partials(norm.x.shape) : Tensor{};
  if (norm.training) emit(BatchStats{norm.x, partials});
  if (norm.pixels_of_all_ranks > 0) {
    const Tensor terms = graph_.add({2, 1, 1, norm.x.shape.c}, DType::f64);
    emit(WeighStats{norm, std::exchange(partials, terms), terms});
    emit(Exchange{.values = terms, .is_of_batch_norm = true});
  }
  emit(FinishNorm{norm, partials});
  return {norm.x, row_of(norm.saved, BatchNorm::saved_scale), row_of(norm.saved, BatchNorm::saved_shift)};
}

Tensor Rewriter::finish_norm_grad(const BatchNormGrad& norm, const Tensor& partials, Program& ops) {
  const Tensor coefficients = graph_.add({3, 1, 1, norm.x.shape.c}, DType::f32);
  FinishNormGrad finish{partials,   norm.saved,   norm.dgamma,
                        norm.dbeta, coefficients, norm.training ? norm.x.shape.pixels() : 0};
  if (norm.pixels_of_all_ranks > 0) {
    finish.partials = graph_.add({2, 1, 1, norm.x.shape.c}, DType::f32);
    finish.share = static_cast<float>(finish.pixels) / static_cast<float>(norm.pixels_of_all_ranks);
    finish.pixels = norm.pixels_of_all_ranks;
    for (const int plane : {0, 1})
      ops.emplace_back(ColumnSums{plane_of(partials, plane), plane_of(finish.partials, plane), true});
    ops.emplace_back(Exchange{.values = finish.partials, .is_of_batch_norm = true});
  }
  ops.emplace_back(finish);
  return coefficients;
}

// A reduction gets as many blocks as the GPU runs at once, unless the tensor is too small to occupy them.
Tensor Rewriter::add_partials(const Shape& shape) {
  using Geometry = ReductionGeometry;
  const int packs = shape.c / pack_width(shape.c);
  const int across = packs_across(packs, Geometry::max_packs_across);
  const int resident =
      options_.multiprocessors * Geometry::blocks_per_multiprocessor / ceil_div(packs, across);
  const std::int64_t useful = ceil_div<std::int64_t>(shape.pixels(), 4 * Geometry::threads / across);
  return graph_.add({2, 1, static_cast<int>(std::clamp<std::int64_t>(resident, 1, useful)), shape.c},
                    DType::f32);
}

}  // namespace gputrain::nn
