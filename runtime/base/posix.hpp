// Wraps POSIX basics: errors as exceptions, an owning file descriptor, environment variables and the host
// name.
#pragma once

#include <gputrain/errors.hpp>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "runtime/base/text.hpp"

namespace gputrain {

inline std::string errno_text() { return std::generic_category().message(errno); }

// Returns a system call's result. If the result is negative, throws a RunError that reads "cannot <action>:
// <errno text>".
template <class Result>
Result checked(Result result, const char* action) {
  if (result < 0) throw RunError(std::string("cannot ") + action + ": " + errno_text());
  return result;
}

// Repeats a system call for as long as a signal interrupts it.
template <class Call>
auto retrying(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Owns a file descriptor, and closes it when destroyed. A negative number means that there is none.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

inline std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

inline std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Returns "" if the environment variable is not set.
inline std::string text_variable(const char* name) { return environment_variable(name).value_or(""); }

// Returns nothing if the variable is not set or is not an integer.
inline std::optional<int> number_variable(const char* name) { return parse_number<int>(text_variable(name)); }

}  // namespace gputrain
