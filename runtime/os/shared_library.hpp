// A library that may be absent, opened at run time.
#pragma once

#include <dlfcn.h>

namespace gputrain {

// It is never closed: the NVIDIA libraries keep threads of their own.
class SharedLibrary {
 public:
  static constexpr int missing_function = -1;

  explicit SharedLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW)) {}

  explicit operator bool() const { return handle_ != nullptr; }

  // Null if it is absent.
  template <class Signature>
  Signature* function(const char* name) const {
    return reinterpret_cast<Signature*>(handle_ != nullptr ? dlsym(handle_, name) : nullptr);
  }

  // Calls a C function that returns a status. The arguments must have exactly its parameters' types.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    auto* found = function<int(Arguments...)>(name);
    return found != nullptr ? found(arguments...) : missing_function;
  }

 private:
  void* handle_;
};

}  // namespace gputrain
