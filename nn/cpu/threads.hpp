// Parallel loops for the CPU kernels.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace gputrain::nn {
class ThreadPool;
}  // namespace gputrain::nn

namespace gputrain::nn::cpu {

// Calls `body`, which is compiled for AVX2 and FMA if the build asks for those. Only such loops are, since
// the rest of a layer's file also runs in programs that train on a GPU, whatever their processor.
template <class Body>
#ifdef GPUTRAIN_AVX2
[[gnu::target("avx2,fma"), gnu::flatten]]
#endif
void vectorized(const Body& body) {
  body();
}

// How a loop is split depends only on its size and the number of threads, so results repeat bit for bit.
class Threads {
 public:
  explicit Threads(int count);
  ~Threads();

  int count() const { return count_; }

  // Splits [0, items) into at most count() parts, and calls body(begin, end, part) for each. `cost` is the
  // rough number of operations for one item; cheap loops get fewer parts.
  template <class Body>
  void split(std::int64_t items, std::int64_t cost, Body body) const {
    run_parts(items, cost, [&](std::int64_t begin, std::int64_t end, int part) {
      vectorized([&] { body(begin, end, part); });
    });
  }

 private:
  void run_parts(std::int64_t items, std::int64_t cost,
                 const std::function<void(std::int64_t, std::int64_t, int)>& body) const;

  int count_;
  std::unique_ptr<ThreadPool> pool_;  // Has all threads but the caller's.
};

}  // namespace gputrain::nn::cpu
