// Ops with a value per channel: bias and batch norm.
#include <Eigen/Core>

#include "nn/cpu/kernels.hpp"

namespace gputrain::nn::cpu {
namespace {

using Row = Eigen::Map<Eigen::ArrayXf>;

// The channels of one pixel, or one row of a table of per-channel values.
Row row(const Context& at, const Tensor& tensor, std::int64_t index = 0) {
  return {at.of(tensor) + index * tensor.shape.c, tensor.shape.c};
}

// In double precision, as this is the reference.
template <class Term>
Eigen::ArrayXf sum_over_pixels(const Context& at, const Shape& shape, Term term) {
  Eigen::ArrayXXd by_thread = Eigen::ArrayXXd::Zero(shape.c, at.threads->count());
  at.threads->split(shape.pixels(), shape.c, [&](std::int64_t begin, std::int64_t end, int part) {
    Eigen::ArrayXd sum = Eigen::ArrayXd::Zero(shape.c);
    for (std::int64_t pixel = begin; pixel < end; ++pixel) sum += term(pixel).template cast<double>();
    by_thread.col(part) = sum;
  });
  return by_thread.rowwise().sum().cast<float>();
}

}  // namespace

void run(const AddBias& op, const Context& at) {
  at.threads->for_each(op.x.shape.pixels(), op.x.shape.c, [&](std::int64_t pixel) {
    row(at, op.y, pixel) = row(at, op.x, pixel) + row(at, op.bias);
  });
}

void run(const BiasGrad& op, const Context& at) {
  row(at, op.dbias) =
      sum_over_pixels(at, op.dy.shape, [&](std::int64_t pixel) { return row(at, op.dy, pixel); });
}

void run(const BatchNorm& op, const Context& at) {
  const Shape& shape = op.x.shape;
  Row mean = row(at, op.saved, BatchNorm::saved_mean);
  Eigen::ArrayXf variance;
  if (op.training) {
    const auto count = static_cast<float>(shape.pixels());
    mean = sum_over_pixels(at, shape, [&](std::int64_t pixel) { return row(at, op.x, pixel); }) / count;
    variance = sum_over_pixels(at, shape,
                               [&](std::int64_t pixel) { return (row(at, op.x, pixel) - mean).square(); }) /
               count;
    row(at, op.mean) = mean * op.share;
    row(at, op.variance) = variance * (op.share * count / (count - 1));
  } else {
    mean = row(at, op.mean);
    variance = row(at, op.variance);
  }
  Row inverse_std = row(at, op.saved, BatchNorm::saved_inverse_std);
  Row scale = row(at, op.saved, BatchNorm::saved_scale);
  inverse_std = (variance + op.eps).sqrt().inverse();
  scale = row(at, op.gamma) * inverse_std;
  row(at, op.saved, BatchNorm::saved_shift) = row(at, op.beta) - mean * scale;
  at.threads->for_each(shape.pixels(), shape.c, [&](std::int64_t pixel) {
    row(at, op.y, pixel) = (row(at, op.x, pixel) - mean) * scale + row(at, op.beta);
  });
}

void run(const BatchNormGrad& op, const Context& at) {
  const Shape& shape = op.x.shape;
  const Row mean = row(at, op.saved, BatchNorm::saved_mean);
  const Row inverse_std = row(at, op.saved, BatchNorm::saved_inverse_std);
  const Row scale = row(at, op.saved, BatchNorm::saved_scale);
  const auto normalized = [&](std::int64_t pixel) { return (row(at, op.x, pixel) - mean) * inverse_std; };
  Row dbeta = row(at, op.dbeta);
  Row dgamma = row(at, op.dgamma);
  dbeta = sum_over_pixels(at, shape, [&](std::int64_t pixel) { return row(at, op.dy, pixel); });
  dgamma = sum_over_pixels(at, shape,
                           [&](std::int64_t pixel) { return row(at, op.dy, pixel) * normalized(pixel); });
  const float per_pixel = op.training ? 1 / static_cast<float>(shape.pixels()) : 0;
  at.threads->for_each(shape.pixels(), shape.c, [&](std::int64_t pixel) {
    row(at, op.dx, pixel) =
        scale * (row(at, op.dy, pixel) - (dbeta + normalized(pixel) * dgamma) * per_pixel);
  });
}

}  // namespace gputrain::nn::cpu
