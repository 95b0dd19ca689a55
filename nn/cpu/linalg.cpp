#include "nn/cpu/linalg.hpp"

#include <Eigen/Core>

namespace gputrain::nn::cpu {
namespace {

using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using View = Eigen::Map<RowMajor, Eigen::Unaligned, Eigen::OuterStride<>>;

View view_of(const Matrix& matrix) {
  return {matrix.data, matrix.rows, matrix.columns, Eigen::OuterStride<>(matrix.stride)};
}

// Returns the rows from `begin` to `end` of the matrix as it is used, which may be transposed.
Matrix take_rows(Matrix matrix, std::int64_t begin, std::int64_t end) {
  matrix.data += matrix.is_transposed ? begin : begin * matrix.stride;
  (matrix.is_transposed ? matrix.columns : matrix.rows) = end - begin;
  return matrix;
}

Matrix take_columns(const Matrix& matrix, std::int64_t begin, std::int64_t end) {
  return take_rows(matrix.transposed(), begin, end).transposed();
}

}  // namespace

// Without noinline, `vectorized` would copy all of Eigen into each loop in this file.
[[gnu::noinline]] void matmul(const Matrix& a, const Matrix& b, const Matrix& result, Store store) {
  const auto write = [&](const auto& product) {
    if (store == Store::add) {
      view_of(result).noalias() += product;
    } else {
      view_of(result).noalias() = product;
    }
  };
  if (a.is_transposed) return write(view_of(a).transpose() * view_of(b));
  if (b.is_transposed) return write(view_of(a) * view_of(b).transpose());
  write(view_of(a) * view_of(b));
}

// The threads divide the longer side of the result between them.
void parallel_matmul(const Threads& threads, const Matrix& a, const Matrix& b, const Matrix& result) {
  const bool by_rows = result.rows >= result.columns;
  const Matrix& whole = by_rows ? b : a;
  threads.split(by_rows ? result.rows : result.columns, whole.rows * whole.columns / 8,
                [&](std::int64_t begin, std::int64_t end, int /*part*/) {
                  if (by_rows) return matmul(take_rows(a, begin, end), b, take_rows(result, begin, end));
                  matmul(a, take_columns(b, begin, end), take_columns(result, begin, end));
                });
}

// Eigen's exp of minus infinity is slightly above zero, so tiny results are set to exactly zero.
float exponentiate(float* values, float offset, int count) {
  auto array = Eigen::ArrayXf::Map(values, count);
  array = (array - offset).exp();
  array = (array < 1e-30F).select(0, array);
  return array.sum();
}

void inverse_sqrt(const float* values, float eps, float* result, int count) {
  Eigen::ArrayXf::Map(result, count) = (Eigen::ArrayXf::Map(values, count) + eps).sqrt().inverse();
}

}  // namespace gputrain::nn::cpu
