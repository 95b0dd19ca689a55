// TaskResult records how a task (one launcher process of a run) ended. It can be sent to the other tasks, so
// that they end with the same summary or exception.
#pragma once

#include <gputrain/errors.hpp>

#include <string>

namespace gputrain {

// This exception means that a stop was requested before there was anything to save.
struct StoppedBeforeStart : std::exception {};

// Relayed marks an error that the coordinator (task 0) has too. The coordinator reports it, so another task
// need not.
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
  std::string text;  // The summary as JSON if `kind` is `done`, and otherwise the error message.

  // Classifies an exception.
  static TaskResult of(const std::exception& error) {
    if (dynamic_cast<const StoppedBeforeStart*>(&error) != nullptr) return {stopped};
    if (dynamic_cast<const InputError*>(&error) != nullptr) return {bad_input, error.what()};
    return {dynamic_cast<const DeviceError*>(&error) != nullptr ? no_devices : failed, error.what()};
  }

  // Each of these methods throws the exception that `kind` stands for, and does nothing if `kind` is `done`.
  // `throw_as_relayed` also marks the exception as Relayed.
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
