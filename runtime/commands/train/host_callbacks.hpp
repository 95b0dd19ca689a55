// Lets the host's callbacks end a run as its stop token does: at a step, with a checkpoint.
#pragma once

#include <gputrain/train.hpp>

#include <exception>

namespace gputrain {

class HostCallbacks {
 public:
  explicit HostCallbacks(const TrainOptions& hosts)
      : hosts_(hosts), options_(hosts), on_stop_(hosts.stop, [this] { stop_.request_stop(); }) {
    options_.stop = stop_.get_token();
    options_.on_event = [this](const Event& event) { call(event); };
  }

  // To run with.
  const TrainOptions& options() const { return options_; }

  // What a callback threw, if one did. None was called after that.
  void rethrow() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  void call(const Event& event) try {
    if (thrown_) return;
    if (hosts_.on_event) hosts_.on_event(event);
    if (hosts_.stop_when && hosts_.stop_when(event)) stop_.request_stop();
  } catch (...) {
    thrown_ = std::current_exception();
    if (!thrown_) throw;  // a thread's cancellation must go on
    stop_.request_stop();
  }

  const TrainOptions& hosts_;
  TrainOptions options_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> on_stop_;
  std::exception_ptr thrown_;
};

}  // namespace gputrain
