// Declares the exceptions that gputrain throws. A message's first line is the cause; the lines after it give
// details and the remedy.
#pragma once

#include <stdexcept>

namespace gputrain {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A flag, the config or a data file is invalid. Nothing was started.
struct InputError : Error {
  using Error::Error;
};

// The requested devices are not available.
struct DeviceError : Error {
  using Error::Error;
};

// The run began and failed.
struct RunError : Error {
  using Error::Error;
};

}  // namespace gputrain
