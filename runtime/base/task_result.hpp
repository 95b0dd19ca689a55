// How a task ended, in a form that another can end with too.
#pragma once

#include <gputrain/errors.hpp>

#include <string>

namespace gputrain {

// A stop was asked for before there was anything to save.
struct StoppedBeforeStart : std::exception {};

// Marks an error that the leader has, and so reports.
struct Relayed {
  virtual ~Relayed() = default;
};

template <class Base>
struct RelayedError : Base, Relayed {
  using Base::Base;
};

struct TaskResult {
  enum Kind : int { done, stopped, bad_input, no_devices, failed };

  Kind kind = done;
  std::string text;  // the summary as JSON, or the error

  static TaskResult of(const std::exception& error) {
    if (dynamic_cast<const StoppedBeforeStart*>(&error) != nullptr) return {stopped};
    if (dynamic_cast<const InputError*>(&error) != nullptr) return {bad_input, error.what()};
    return {dynamic_cast<const DeviceError*>(&error) != nullptr ? no_devices : failed, error.what()};
  }

  // Both return if it is `done`.
  void throw_as_own() const { throw_as<InputError, DeviceError, RunError>(); }
  void throw_as_relayed() const {
    throw_as<RelayedError<InputError>, RelayedError<DeviceError>, RelayedError<RunError>>();
  }

 private:
  template <class BadInput, class NoDevices, class Failed>
  void throw_as() const {
    if (kind == stopped) throw StoppedBeforeStart();
    if (kind == bad_input) throw BadInput(text);
    if (kind == no_devices) throw NoDevices(text);
    if (kind != done) throw Failed(text);
  }
};

}  // namespace gputrain
