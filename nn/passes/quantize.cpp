// Tensor cores take 8-bit operands only with the summed axis last. A matrix that enters the forward and the
// backward pass is therefore needed both as it is and transposed, and one kernel makes both.
//
// A frozen weight is rounded only once. It is transposed in each backward pass, since keeping that form too
// would take as much memory again.
#include <map>
#include <optional>
#include <set>

#include "nn/graph/adapted_glu_ops.hpp"
#include "nn/passes/fuse.hpp"
#include "nn/passes/recompute.hpp"

namespace gputrain::nn {
namespace {

// A range is a matrix's scale and its largest value, in the 16 bytes to which cuBLASLt wants a scale aligned.
constexpr int values_per_range = 4;

struct Factor {
  Tensor matrix;
  DType type;
  bool is_transposed = false;

  Shape shape() const {
    return is_transposed ? Shape{matrix.shape.c, 1, 1, round_up(matrix.shape.n, 16)} : matrix.shape;
  }
};

// Stands for y = a * transposed(b) + bias + residual.
struct MarkedProduct {
  Factor a, b;
  Tensor y, bias, residual;
};

Factor factor_of(const Tensor& tensor, DType type, bool is_transposed = false) {
  return {tensor.reshaped({static_cast<int>(tensor.shape.pixels()), 1, 1, tensor.shape.c}), type,
          is_transposed};
}

std::optional<MarkedProduct> as_marked_product(const Op& op) {
  using enum DType;
  const auto* fused = op.get_if<FusedLinear>();
  if (const Linear* linear = fused != nullptr ? &fused->linear : op.get_if<Linear>();
      linear != nullptr && linear->fp8) {
    return {{factor_of(linear->x, e4m3), factor_of(linear->weight, e4m3), linear->y, linear->bias,
             fused != nullptr ? fused->residual : Tensor{}}};
  }
  if (const auto* grad = op.get_if<LinearInputGrad>(); grad != nullptr && grad->fp8)
    return {{factor_of(grad->dy, e5m2), factor_of(grad->weight, e4m3, true), grad->dx}};
  if (const auto* grad = op.get_if<LinearWeightGrad>(); grad != nullptr && grad->fp8)
    return {
        {factor_of(grad->dy, e5m2, true), factor_of(grad->x, e4m3, true), grad->dweight, {}, grad->addend}};
  return std::nullopt;
}

class FrozenWeights {
 public:
  FrozenWeights(Graph& graph, FusedPrograms& fused) : graph_(graph), preparation_(fused.preparation) {
    for (const Program& program : fused.programs) {
      for (const Op& op : program) {
        for (const Tensor& written : op.access().writes) written_.insert(written.buffer);
      }
    }
  }

  bool includes(const Factor& factor) const {
    return !written_.contains(factor.matrix.buffer) && !graph_.is_paged(factor.matrix);
  }

  const Quantize& quantized(const Factor& factor) {
    Quantize& op = by_location_[location_of(factor.matrix)];
    if (op.y) return op;
    const Tensor range = graph_.add(vector_shape(values_per_range), DType::f32, Lifetime::persistent);
    op = {factor.matrix, range.slice(1, {}), range.slice(0, {}),
          graph_.add(factor.matrix.shape, factor.type, Lifetime::persistent)};
    append(preparation_, {Clear{range}, FindLargest{op.x, op.largest}, op});
    return op;
  }

 private:
  Graph& graph_;
  Program& preparation_;
  std::set<int> written_;  // The buffers that some op writes.
  std::map<Location, Quantize> by_location_;
};

class Quantizer {
 public:
  // A program that recomputes is short of memory, so it keeps no second copy of frozen weights.
  Quantizer(Graph& graph, const Program& program, FrozenWeights& frozen)
      : graph_(graph),
        program_(program),
        frozen_(frozen),
        keeps_frozen_(std::ranges::none_of(program, &Op::is<Recompute>)) {}

  Program run() {
    for (const Op& op : program_) {
      const std::optional<MarkedProduct> product = as_marked_product(op);
      if (!product) continue;
      plan(product->a);
      if (!is_kept(product->b)) plan(product->b);
    }
    if (plans_.empty()) return program_;
    ranges_ = graph_.add({static_cast<int>(plans_.size()), 1, 1, values_per_range}, DType::f32);
    result_.emplace_back(Clear{ranges_});
    for (const Op& op : program_) {
      const std::optional<MarkedProduct> product = as_marked_product(op);
      result_.push_back(product ? in_eight_bits(*product) : op);
    }
    return std::move(result_);
  }

 private:
  struct Scaled {
    Tensor matrix, scale;
  };

  bool is_kept(const Factor& factor) const { return keeps_frozen_ && frozen_.includes(factor); }

  static Tensor& form_of(Quantize& op, const Factor& factor) {
    return factor.is_transposed ? op.transposed : op.y;
  }

  void plan(const Factor& factor) {
    Tensor& form = form_of(
        plans_.try_emplace(location_of(factor.matrix), Quantize{factor.matrix}).first->second, factor);
    if (!form) form = graph_.add(factor.shape(), factor.type);
  }

  Op in_eight_bits(const MarkedProduct& product) {
    const Scaled a = quantized(product.a);
    const Scaled b = is_kept(product.b) ? kept(product.b) : quantized(product.b);
    return Fp8Product{a.matrix, a.scale, b.matrix, b.scale, product.bias, product.residual, product.y};
  }

  Scaled kept(const Factor& factor) {
    const Quantize& op = frozen_.quantized(factor);
    if (!factor.is_transposed) return {op.y, op.scale};
    const Tensor transposed = graph_.add(factor.shape(), factor.type);
    result_.emplace_back(TransposeBytes{op.y, transposed});
    return {transposed, op.scale};
  }

  // Emits the factor's Quantize at its first use.
  Scaled quantized(const Factor& factor) {
    Quantize& op = plans_.at(location_of(factor.matrix));
    if (!op.scale) {
      op.scale = ranges_.slice(values_per_range * ranges_used_++, {});
      op.largest = op.scale.slice(1, {});
      if (!find_largest_in<Glu, GluGrad, AdaptedGlu, AdaptedGluGrad, AddAndNorm, LayerNormSums>(op))
        result_.emplace_back(FindLargest{op.x, op.largest});
      result_.emplace_back(op);
    }
    return {form_of(op, factor), op.scale};
  }

  // Lets the op that has computed the matrix find its largest value too, if that op is one of the Producers.
  template <class... Producers>
  bool find_largest_in(const Quantize& op) {
    const auto writer = std::find_if(result_.rbegin(), result_.rend(), [&](const Op& other) {
      return std::ranges::count(other.access().writes, op.x.buffer, &Tensor::buffer) > 0;
    });
    if (writer == result_.rend() || writer->access().writes.front().buffer != op.x.buffer) return false;
    if (const auto* sums = writer->template get_if<LayerNormSums>(); sums != nullptr && sums->partials)
      return false;
    const auto extend = [&](auto producer) {
      producer.largest = op.largest;
      *writer = producer;
      return true;
    };
    return ((writer->template is<Producers>() && extend(writer->template get<Producers>())) || ...);
  }

  Graph& graph_;
  const Program& program_;
  FrozenWeights& frozen_;
  bool keeps_frozen_;
  std::map<Location, Quantize> plans_;
  Tensor ranges_;
  std::int64_t ranges_used_ = 0;
  Program result_;
};

}  // namespace

void quantize_products(Graph& graph, FusedPrograms& fused) {
  FrozenWeights frozen(graph, fused);
  for (Program& program : fused.programs) program = Quantizer(graph, program, frozen).run();
}

}  // namespace gputrain::nn
