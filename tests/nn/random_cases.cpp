// Generates lists of layers, to test the rules of fusion and padding on what nobody thought to list.
#include <fmt/ranges.h>

#include <algorithm>

#include "nn/core/random.hpp"
#include "tests/nn/op_cases.hpp"

namespace gputrain::nn {
namespace {

class ListGenerator {
 public:
  explicit ListGenerator(std::uint64_t seed) : key_(RandomKey{seed}.at(0)) {}

  OpCase generate() {
    const Shape input{3 + below(3), 7 + below(12), 6 + below(14), pick({1, 3, 5, 8, 13, 16})};
    shape_ = input;
    std::string list = layers(2 + below(3), 0, false);
    if (below(2) == 0) {
      list += below(2) == 0 ? ", global_avg_pool, flatten" : ", flatten";
      list += fmt::format(", linear: {}", width());
      for (int steps = below(3); steps > 0; --steps) list += ", " + pointwise();
      list += ", linear: 3";
    }
    return make_case(list, input, list);
  }

 private:
  int below(int bound) { return key_.at(draws_++).below(bound); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }
  int width() { return pick({4, 6, 8, 12, 16, 20, 24, 27, 40}); }

  std::string pointwise() {
    return pick({"relu", "relu", "gelu", "silu", "tanh", "sigmoid", "leaky_relu: 0.2", "dropout: 0.2",
                 "drop_path: 0.2"});
  }

  std::string conv(bool keeps_size, int channels) {
    const int kind = below(4);
    const int groups = kind == 0 ? shape_.c : kind == 1 && shape_.c % 2 == 0 && channels % 2 == 0 ? 2 : 1;
    if (kind == 0) channels = shape_.c;
    const int kernel = pick({1, 3, 3, 5, 7});
    const int dilation = pick({1, 1, 1, 2});
    const int stride = keeps_size || std::min(shape_.h, shape_.w) < 6 ? 1 : pick({1, 1, 2, 3});
    shape_ = {shape_.n, ceil_div(shape_.h, stride), ceil_div(shape_.w, stride), channels};
    return fmt::format(
        "conv: {{channels: {}, kernel: {}, stride: {}, padding: {}, dilation: {}, groups: {}, bias: ",
        channels, kernel, stride, kernel / 2 * dilation, dilation, groups);
  }

  // A bias before a norm may have a gradient of zero, of which no relative error can be taken.
  std::string unit(bool keeps_size, int channels) {
    const std::string norm = pick(
        {"", "", "batch_norm", "batch_norm", "batch_norm", "layer_norm", "group_norm: 1", "layer_scale: 1"});
    std::string text = conv(keeps_size, channels) +
                       (norm.ends_with("_norm") || norm.starts_with("group") ? "false}" : "true}");
    if (!norm.empty() && (norm != "layer_norm" || shape_.c > 2)) text += ", " + norm;
    for (int steps = 1 + below(2); steps > 0; --steps) text += ", " + pointwise();
    return below(8) == 0 ? text + ", squeeze_excite: 0.5" : text;
  }

  std::string pool() {
    const int side = pick({2, 2, 3});
    const int stride = pick({side, side, 2});
    shape_.h = (shape_.h - side) / stride + 1;
    shape_.w = (shape_.w - side) / stride + 1;
    return fmt::format("{}: {{kernel: {}, stride: {}}}", pick({"max_pool", "avg_pool"}), side, stride);
  }

  // NOLINTNEXTLINE(misc-no-recursion): blocks nest, two deep at most
  std::string layers(int count, int nesting, bool keeps_size) {
    std::vector<std::string> items;
    for (; count > 0; --count) {
      const int channels = shape_.c;
      const int kind = nesting < 2 ? below(5) : 4;
      if (kind == 0) {
        std::string branch = layers(1, nesting + 1, true);
        if (shape_.c != channels)
          branch += fmt::format(", conv: {{channels: {}, kernel: 1}}, {}", channels, pointwise());
        items.push_back("residual: [" + branch + "]");
        shape_.c = channels;
      } else if (kind == 1) {
        items.push_back("concat: [" + layers(1, nesting + 1, true) + "]");
        shape_.c += channels;
      } else {
        items.push_back(unit(keeps_size, width()));
      }
      if (!keeps_size && std::min(shape_.h, shape_.w) >= 6 && below(3) == 0) items.push_back(pool());
    }
    return fmt::format("{}", fmt::join(items, ", "));
  }

  RandomKey key_;
  std::uint64_t draws_ = 0;
  Shape shape_;
};

}  // namespace

OpCase random_case(std::uint64_t seed) { return ListGenerator(seed).generate(); }

}  // namespace gputrain::nn
