// Wraps the callbacks of the program that calls `train`. If one throws, or stop_when returns true, the run
// stops as it does for the stop token: at the end of a step, with a checkpoint.
#pragma once

#include <gputrain/train.hpp>

#include <exception>

namespace gputrain {

class HostCallbacks {
 public:
  explicit HostCallbacks(const TrainOptions& original)
      : original_(original), options_(original), on_stop_(original.stop, [this] { stop_.request_stop(); }) {
    options_.stop = stop_.get_token();
    options_.on_event = [this](const Event& event) { call(event); };
  }

  // Returns the options to train with, whose callback and stop token are this object's.
  const TrainOptions& options() const { return options_; }

  // Rethrows the exception that a callback threw, if any. No callback is called after one has thrown.
  void rethrow() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  void call(const Event& event) try {
    if (thrown_) return;
    if (original_.on_event) original_.on_event(event);
    if (original_.stop_when && original_.stop_when(event)) stop_.request_stop();
  } catch (...) {
    thrown_ = std::current_exception();
    if (!thrown_) throw;  // Thread cancellation has no exception_ptr, and must propagate.
    stop_.request_stop();
  }

  const TrainOptions& original_;
  TrainOptions options_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> on_stop_;
  std::exception_ptr thrown_;
};

}  // namespace gputrain
