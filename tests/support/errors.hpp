// Checks the kind of an error and what it says.
#pragma once

#include <gmock/gmock.h>

#include <string>

namespace gputrain {

template <class Kind, class Action>
std::string message_of(Action action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace gputrain
