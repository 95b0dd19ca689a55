// SharedLibrary opens a library with dlopen, for libraries that may not be installed.
#pragma once

#include <dlfcn.h>

namespace gputrain {

// The library is never closed, because NVIDIA's libraries keep threads running.
class SharedLibrary {
 public:
  static constexpr int missing_function = -1;

  explicit SharedLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW)) {}

  explicit operator bool() const { return handle_ != nullptr; }

  // Returns null if the library or the function is missing.
  template <class Signature>
  Signature* function(const char* name) const {
    return reinterpret_cast<Signature*>(handle_ != nullptr ? dlsym(handle_, name) : nullptr);
  }

  // Calls a C function and returns its status, or `missing_function`. The arguments must have exactly the
  // types of the function's parameters.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    auto* found = function<int(Arguments...)>(name);
    return found != nullptr ? found(arguments...) : missing_function;
  }

 private:
  void* handle_;
};

}  // namespace gputrain
