// Runs the part of Jinja that chat templates use, as transformers sets it up. A template reaches nothing but
// its variables. A construct that is lacking is refused by name, and never rendered differently.
#pragma once

#include "runtime/kinds/text/jinja/syntax.hpp"

namespace gputrain::jinja {

// The template called raise_exception with this message.
struct Raised : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Both functions throw a Failure whose message starts with the line, as in "line 3 divides by zero". Several
// threads may render at once.
class Template {
 public:
  explicit Template(std::string_view source);

  // The limits grow with `input_bytes`. `date`, such as 2025-01-31, is what strftime_now formats. It may
  // throw Raised.
  Text render(const Dict& variables, std::size_t input_bytes, const std::string& date) const;
  bool marks_generation() const { return marks_generation_; }

 private:
  Node root_;
  bool marks_generation_ = false;
};

}  // namespace gputrain::jinja
