// The CUDA kernel of concat and of SliceChannels, which both fill each pixel from ranges of channels.
#include "nn/cuda/primitives/common.cuh"

namespace gputrain::nn::cuda {
namespace {

struct ChannelRange {
  Tensor tensor;
  int first = 0, count = 0;
};

// A ChannelRange, with its sizes counted in words.
template <class Word>
struct WordRange {
  const Word* start;
  unsigned count, stride;
};

// Each pixel below `pixels` gets the words of a, and then those of b. All other words become zero.
template <class Word>
__global__ void join_channels(Index words, unsigned width, Index pixels, WordRange<Word> a, WordRange<Word> b,
                              Word* y) {
  await_earlier_kernels();
  const Index index = thread_index();
  if (index >= words) return;
  const Index pixel = index / width;
  const unsigned column = index - pixel * width;
  Word word{};
  if (pixel < pixels && column < a.count + b.count)
    word = *(column < a.count ? a.start + pixel * a.stride + column
                              : b.start + pixel * b.stride + (column - a.count));
  y[index] = word;
}

void launch_join(const Context& ctx, const ChannelRange& a, const ChannelRange& b, const Tensor& y) {
  // The OR of these numbers is a multiple of a power of two only if each of them is.
  const std::size_t all_bits = size_of(y.type) * (a.tensor.shape.c | a.first | a.count |
                                                  (b.tensor ? b.tensor.shape.c : 0) | b.count | y.shape.c);
  const auto with = [&]<class Word>(Word /*type*/) {
    const unsigned per_word = sizeof(Word) / size_of(y.type);
    const auto in_words = [&](const ChannelRange& range) {
      return WordRange<Word>{ctx.data<Word>(range.tensor) + range.first / per_word, range.count / per_word,
                             range.tensor.shape.c / per_word};
    };
    launch(join_channels<Word>, one_thread_each(y.size() / per_word), ctx, y.size() / per_word,
           y.shape.c / per_word, a.tensor.shape.pixels(), in_words(a), in_words(b), y);
  };
  if (all_bits % 16 == 0) return with(uint4{});
  if (all_bits % 8 == 0) return with(uint2{});
  all_bits % 4 == 0 ? with(std::uint32_t{}) : with(std::uint16_t{});
}

void launch_concat(const CustomOp& op, const Context& ctx) {
  launch_join(ctx, {op["a"], 0, op.attribute<int>("a_channels")},
              {op["b"], 0, op.attribute<int>("b_channels")}, op["y"]);
}

void launch_slice_channels(const SliceChannels& op, const Context& ctx) {
  launch_join(ctx, {op.x, op.first, op.count}, {}, op.y);
}

const Registration concat_kernels([] {
  register_kernel("concat", launch_concat);
  register_kernel(launch_slice_channels);
});

}  // namespace
}  // namespace gputrain::nn::cuda
