// A pool of threads for parallel loops. It runs the loops in the order in which they were started.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace gputrain::nn {

class ThreadPool {
 public:
  // Each thread calls `on_start` once, before its first loop.
  explicit ThreadPool(
      int threads, const std::function<void()>& on_start = [] {}) {
    for (int i = 0; i < threads; ++i) {
      threads_.emplace_back([this, on_start](const std::stop_token& stop) {
        on_start();
        work(stop);
      });
    }
  }

  // Starts to call `body` for each index below `count`, and returns at once. If a call throws, the remaining
  // indices are skipped and the future holds that exception.
  std::future<void> for_each(std::size_t count, std::function<void(std::size_t)> body) {
    const auto loop =
        std::make_shared<Loop>(Loop{std::move(body), count, count / (16 * threads_.size()) + 1});
    std::future<void> done = loop->done.get_future();
    if (count == 0) {
      loop->done.set_value();
      return done;
    }
    const std::lock_guard lock(mutex_);
    loops_.push_back(loop);
    has_work_.notify_all();
    return done;
  }

 private:
  struct Loop {
    std::function<void(std::size_t)> body;
    std::size_t count;
    std::size_t grain;                   // Indices that a thread takes at a time.
    std::size_t started = 0, ended = 0;  // Indices that threads have taken, and have finished.
    std::exception_ptr error;
    std::promise<void> done;
  };

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_work_.wait(lock, stop, [this] { return !loops_.empty(); })) {
      const std::shared_ptr<Loop> loop = loops_.front();
      const std::size_t begin = loop->started;
      const std::size_t end = loop->started = std::min(begin + loop->grain, loop->count);
      if (end == loop->count) loops_.pop_front();
      std::exception_ptr error = loop->error;
      lock.unlock();
      try {
        for (std::size_t index = begin; index < end && !error; ++index) loop->body(index);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      if (!loop->error) loop->error = error;
      if ((loop->ended += end - begin) == loop->count)
        loop->error ? loop->done.set_exception(loop->error) : loop->done.set_value();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<std::shared_ptr<Loop>> loops_;
  std::vector<std::jthread> threads_;
};

}  // namespace gputrain::nn
