// Linear layers and convolutions, both as Eigen matrix products.
#include <Eigen/Core>

#include <algorithm>

#include "nn/cpu/kernels.hpp"

namespace gputrain::nn::cpu {
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using View = Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;

View view(float* data, std::int64_t rows, std::int64_t columns) {
  return {data, rows, columns, Eigen::OuterStride<>(columns)};
}
View by_sample(const Context& at, const Tensor& tensor) {
  return view(at.of(tensor), tensor.shape.n, tensor.shape.sample_size());
}
View by_pixel(const Context& at, const Tensor& tensor) {
  return view(at.of(tensor), tensor.shape.pixels(), tensor.shape.c);
}

// Threads share the longer side of the result.
template <class Left, class Right>
void multiply(const Threads& threads, const Left& left, const Right& right, View result) {
  if (result.rows() >= result.cols()) {
    threads.split(result.rows(), right.size() / 8, [&](std::int64_t begin, std::int64_t end, int /*part*/) {
      result.middleRows(begin, end - begin).noalias() = left.middleRows(begin, end - begin) * right;
    });
  } else {
    threads.split(result.cols(), left.size() / 8, [&](std::int64_t begin, std::int64_t end, int /*part*/) {
      result.middleCols(begin, end - begin).noalias() = left * right.middleCols(begin, end - begin);
    });
  }
}

// A run of output pixels of one group, small enough for its input patches to stay in cache.
struct Tile {
  std::int64_t first_pixel, pixels;
  int group;
};

class Convolution {
 public:
  Convolution(const Shape& input, const Shape& weight, const Shape& output, const Window& window)
      : input_(input), weight_(weight), output_(output), window_(window), groups_(input.c / weight.c) {}

  // Threads get whole samples, so that no two write the same input gradient.
  template <class Visit>
  void for_each_tile(const Threads& threads, Visit visit) const {
    constexpr std::int64_t tile_pixels = 512;
    const std::int64_t area = std::int64_t{output_.h} * output_.w;
    threads.split(output_.n, area * weight_.size() / 8 + 1,
                  [&](std::int64_t begin, std::int64_t end, int part) {
                    Matrix storage(tile_pixels, weight_.sample_size());
                    for (std::int64_t pixel = begin * area; pixel < end * area; pixel += tile_pixels) {
                      const std::int64_t pixels = std::min(tile_pixels, end * area - pixel);
                      for (int group = 0; group < groups_; ++group)
                        visit(Tile{pixel, pixels, group}, view(storage.data(), pixels, storage.cols()), part);
                    }
                  });
  }

  void gather(const float* input, const Tile& tile, View patches) const {
    patches.setZero();
    for_each_tap(tile, [&](std::int64_t in_input, std::int64_t in_patches) {
      for (int c = 0; c < weight_.c; ++c) patches.data()[in_patches + c] = input[in_input + c];
    });
  }

  void scatter_add(const View& patches, const Tile& tile, float* input) const {
    for_each_tap(tile, [&](std::int64_t in_input, std::int64_t in_patches) {
      for (int c = 0; c < weight_.c; ++c) input[in_input + c] += patches.data()[in_patches + c];
    });
  }

  View filters(float* weight, const Tile& tile) const {
    return view(weight + weight_.size() / groups_ * tile.group, weight_.n / groups_, weight_.sample_size());
  }

  View outputs(float* output, const Tile& tile) const {
    const std::int64_t channels = output_.c / groups_;
    return {output + tile.first_pixel * output_.c + tile.group * channels, tile.pixels, channels,
            Eigen::OuterStride<>(output_.c)};
  }

 private:
  template <class Visit>
  void for_each_tap(const Tile& tile, Visit visit) const {
    for (std::int64_t row = 0; row < tile.pixels; ++row) {
      const auto pixel = static_cast<int>(tile.first_pixel + row);
      const std::int64_t sample = pixel / (output_.h * output_.w);
      const int top = pixel / output_.w % output_.h * window_.stride.h - window_.padding.h;
      const int left = pixel % output_.w * window_.stride.w - window_.padding.w;
      for (int i = 0; i < weight_.h; ++i) {
        const int y = top + i * window_.dilation.h;
        if (y < 0 || y >= input_.h) continue;
        for (int j = 0; j < weight_.w; ++j) {
          const int x = left + j * window_.dilation.w;
          if (x < 0 || x >= input_.w) continue;
          visit(((sample * input_.h + y) * input_.w + x) * input_.c + std::int64_t{tile.group} * weight_.c,
                ((row * weight_.h + i) * weight_.w + j) * weight_.c);
        }
      }
    }
  }

  Shape input_, weight_, output_;
  Window window_;
  int groups_;
};

}  // namespace

void run(const Conv& op, const Context& at) {
  const Convolution conv(op.x.shape, op.weight.shape, op.y.shape, op.window);
  conv.for_each_tile(*at.threads, [&](const Tile& tile, const View& patches, int /*part*/) {
    conv.gather(at.of(op.x), tile, patches);
    conv.outputs(at.of(op.y), tile).noalias() = patches * conv.filters(at.of(op.weight), tile).transpose();
  });
}

void run(const ConvInputGrad& op, const Context& at) {
  const Convolution conv(op.dx.shape, op.weight.shape, op.dy.shape, op.window);
  by_pixel(at, op.dx).setZero();
  conv.for_each_tile(*at.threads, [&](const Tile& tile, View patches, int /*part*/) {
    patches.noalias() = conv.outputs(at.of(op.dy), tile) * conv.filters(at.of(op.weight), tile);
    conv.scatter_add(patches, tile, at.of(op.dx));
  });
}

void run(const ConvWeightGrad& op, const Context& at) {
  const Convolution conv(op.x.shape, op.dweight.shape, op.dy.shape, op.window);
  Matrix by_thread = Matrix::Zero(at.threads->count(), op.dweight.size());
  conv.for_each_tile(*at.threads, [&](const Tile& tile, const View& patches, int part) {
    conv.gather(at.of(op.x), tile, patches);
    conv.filters(by_thread.row(part).data(), tile).noalias() +=
        conv.outputs(at.of(op.dy), tile).transpose() * patches;
  });
  View total = view(at.of(op.dweight), 1, op.dweight.size());
  total.setZero();
  for (int part = 0; part < by_thread.rows(); ++part) total += by_thread.row(part);
}

void run(const Linear& op, const Context& at) {
  View y = by_sample(at, op.y);
  multiply(*at.threads, by_sample(at, op.x), by_sample(at, op.weight).transpose(), y);
  if (op.bias) y.rowwise() += by_sample(at, op.bias).row(0);
}

void run(const LinearInputGrad& op, const Context& at) {
  multiply(*at.threads, by_sample(at, op.dy), by_sample(at, op.weight), by_sample(at, op.dx));
}

void run(const LinearWeightGrad& op, const Context& at) {
  multiply(*at.threads, by_sample(at, op.dy).transpose(), by_sample(at, op.x), by_sample(at, op.dweight));
}

}  // namespace gputrain::nn::cpu
