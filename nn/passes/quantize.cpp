// Tensor cores take 8-bit operands only with the summed axis last. A matrix that enters the forward and the
// backward pass is therefore needed both as it is and transposed, and one kernel makes both.
#include <map>
#include <optional>

#include "nn/passes/fuse.hpp"

namespace gputrain::nn {
namespace {

struct Factor {
  Tensor matrix;
  DType type;
  bool is_transposed = false;

  std::pair<int, std::int64_t> location() const { return {matrix.buffer, matrix.offset}; }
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

class Quantizer {
 public:
  explicit Quantizer(Graph& graph) : graph_(graph) {}

  Program run(const Program& program) {
    for (const Op& op : program) {
      const std::optional<MarkedProduct> product = as_marked_product(op);
      if (!product) continue;
      plan(product->a);
      plan(product->b);
    }
    if (plans_.empty()) return program;
    ranges_ = graph_.add({static_cast<int>(plans_.size()), 1, 1, values_per_range}, DType::f32);
    result_.emplace_back(Clear{ranges_});
    for (const Op& op : program) {
      const std::optional<MarkedProduct> product = as_marked_product(op);
      result_.push_back(product ? in_eight_bits(*product) : op);
    }
    return std::move(result_);
  }

 private:
  // A range is a matrix's scale and its largest value, in the 16 bytes to which cuBLASLt wants a scale
  // aligned.
  static constexpr int values_per_range = 4;

  static Tensor& form_of(Quantize& op, const Factor& factor) {
    return factor.is_transposed ? op.transposed : op.y;
  }

  void plan(const Factor& factor) {
    const Shape& shape = factor.matrix.shape;
    Tensor& form =
        form_of(plans_.try_emplace(factor.location(), Quantize{factor.matrix}).first->second, factor);
    if (!form)
      form =
          graph_.add(factor.is_transposed ? Shape{shape.c, 1, 1, round_up(shape.n, 16)} : shape, factor.type);
  }

  Op in_eight_bits(const MarkedProduct& product) {
    Quantize& a = quantized(product.a);
    Quantize& b = quantized(product.b);
    return Fp8Product{form_of(a, product.a), a.scale,  form_of(b, product.b), b.scale, product.bias,
                      product.residual,      product.y};
  }

  // Emits the factor's Quantize at its first use.
  Quantize& quantized(const Factor& factor) {
    Quantize& op = plans_.at(factor.location());
    if (op.scale) return op;
    op.scale = ranges_.slice(values_per_range * ranges_used_++, {});
    op.largest = op.scale.slice(1, {});
    if (!find_largest_in<Glu>(op) && !find_largest_in<GluGrad>(op))
      result_.emplace_back(FindLargest{op.x, op.largest});
    result_.emplace_back(op);
    return op;
  }

  // Lets the op that has just computed the matrix find its largest value too, if that op is a Producer.
  template <class Producer>
  bool find_largest_in(const Quantize& op) {
    if (!result_.back().is<Producer>() || result_.back().access().writes.front().buffer != op.x.buffer)
      return false;
    Producer producer = result_.back().get<Producer>();
    producer.largest = op.largest;
    result_.back() = producer;
    return true;
  }

  Graph& graph_;
  std::map<std::pair<int, std::int64_t>, Quantize> plans_;
  Tensor ranges_;
  std::int64_t ranges_used_ = 0;
  Program result_;
};

}  // namespace

Program quantize_products(Graph& graph, const Program& program) { return Quantizer(graph).run(program); }

}  // namespace gputrain::nn
