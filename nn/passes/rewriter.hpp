// What the fusion passes share: they walk a program, and replace an op together with later ones.
#pragma once

#include <algorithm>
#include <map>

#include "nn/graph/fused_ops.hpp"
#include "nn/graph/graph.hpp"

namespace gputrain::nn {

struct FusionOptions {
  bool enabled = true;      // If false, ops are still translated for the GPU, but none are joined.
  int multiprocessors = 1;  // The GPU's, which sets the number of blocks in a reduction.
  bool has_mma = true;      // Whether our own kernels can use the GPU's tensor cores.
  bool can_skip = true;     // Whether the driver can skip the body of a RunIf.
};

// Ops are passed as pointers into the program, so that their neighbours can be reached.
class Rewriter {
 public:
  Rewriter(Graph& graph, const Program& program, const FusionOptions& options);
  virtual ~Rewriter() = default;

  Program run();

 protected:
  // Emits the replacement of an op that no earlier call has removed.
  virtual void rewrite(const Op* op) = 0;

  void emit(const Op& op) { result_.push_back(op); }
  // Removes an op that is still to come, and returns the ops that will take its place.
  Program& remove(const Op* op) { return replacements_[op]; }

  // This is always false for a persistent tensor, since the host or another program may read it.
  bool has_one_reader(const Tensor& tensor) {
    return graph_.is_temporary(tensor) && reader_counts_[tensor.buffer] == 1;
  }

  // Returns the op right after `op` if it is a Next and the only reader of y, and otherwise null.
  template <class Next>
  const Next* sole_consumer(const Op* op, const Tensor& y) {
    if (!options_.enabled || op == &program_.back() || replacements_.contains(op + 1) || !has_one_reader(y))
      return nullptr;
    const std::vector<Tensor>& reads = op[1].access().reads;
    return std::ranges::count(reads, y.buffer, &Tensor::buffer) > 0 ? op[1].get_if<Next>() : nullptr;
  }

  // Returns the first Body that matches and has not been removed, or null.
  template <class Body, class Matches>
  const Op* find(Matches matches) const {
    for (const Op& op : program_) {
      if (op.is<Body>() && !replacements_.contains(&op) && matches(op.get<Body>())) return &op;
    }
    return nullptr;
  }

  // Like `find`, and removes the op from the program.
  template <class Body, class Matches>
  const Op* take(Matches matches) {
    const Op* op = find<Body>(matches);
    if (op != nullptr) remove(op);
    return op;
  }

  // Emits the ops that compute a batch norm's statistics, and returns the rest of its work.
  Affine emit_statistics(const BatchNorm& norm);
  // Appends a FinishNormGrad to `ops`, and returns its coefficients.
  Tensor finish_norm_grad(const BatchNormGrad& norm, const Tensor& partials, Program& ops);
  Tensor add_partials(const Shape& shape);
  // Returns the sums of one of the kinds in `partials`.
  static Tensor plane_of(const Tensor& partials, int plane) {
    return partials.slice(plane * partials.shape.sample_size(), partials.shape.with_rows(1));
  }
  static Tensor row_of(const Tensor& table, int row) {
    return table.slice(std::int64_t{row} * table.shape.c, vector_shape(table.shape.c));
  }

  Graph& graph_;
  const Program& program_;
  FusionOptions options_;
  Program result_;

 private:
  std::map<int, int> reader_counts_;  // By buffer.
  std::map<const Op*, Program> replacements_;
};

}  // namespace gputrain::nn
