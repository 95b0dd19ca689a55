// Splits loops over a fixed set of threads. The split depends only on their number, so results repeat.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace gputrain::nn::cpu {

class Threads {
 public:
  using Body = std::function<void(std::int64_t begin, std::int64_t end, int part)>;

  explicit Threads(int count);
  ~Threads();

  int count() const { return count_; }

  // Covers [0, items) with at most count() parts. `cost` is the rough number of operations per item.
  void split(std::int64_t items, std::int64_t cost, const Body& body) const;

  template <class Visit>
  void for_each(std::int64_t items, std::int64_t cost, Visit visit) const {
    split(items, cost, [&](std::int64_t begin, std::int64_t end, int /*part*/) {
      for (std::int64_t item = begin; item < end; ++item) visit(item);
    });
  }

 private:
  struct Pool;
  int count_;
  std::unique_ptr<Pool> pool_;
};

}  // namespace gputrain::nn::cpu
