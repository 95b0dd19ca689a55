// Has threads produce blocks ahead, while the calling thread consumes them in order.
#pragma once

#include <list>

#include "nn/core/thread_pool.hpp"

namespace gputrain::nn {

// With one thread the blocks are also produced in order, and with none the calling thread produces them.
template <class Block>
class Pipeline {
 public:
  using Stage = std::function<void(Block&)>;

  Pipeline(int threads, Stage consume) : threads_(threads), consume_(std::move(consume)), pool_(threads) {}

  // `produce` may be given a block that an earlier one has filled. Both functions throw what a stage throws.
  void add(Stage produce) {
    if (std::ssize(pending_) > threads_) consume_oldest();
    if (spare_.empty()) spare_.emplace_back();
    pending_.splice(pending_.end(), spare_, spare_.begin());
    const auto run = [produce = std::move(produce), &block = pending_.back().block] { produce(block); };
    pending_.back().is_produced = threads_ == 0 ? std::async(std::launch::deferred, run)
                                                : pool_.for_each(1, [run](std::size_t /*index*/) { run(); });
  }

  void finish() {
    while (!pending_.empty()) consume_oldest();
  }

 private:
  struct Slot {
    Block block;
    std::future<void> is_produced;
  };

  void consume_oldest() {
    pending_.front().is_produced.get();
    consume_(pending_.front().block);
    spare_.splice(spare_.end(), pending_, pending_.begin());
  }

  int threads_;
  Stage consume_;
  std::list<Slot> pending_, spare_;  // Blocks are used again, since new memory is slow to touch.
  ThreadPool pool_;                  // It comes last, so that its threads end before the blocks do.
};

}  // namespace gputrain::nn
