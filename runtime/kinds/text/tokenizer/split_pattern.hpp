// A regular expression that cuts a text into the words that a tokenizer encodes one by one.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

namespace gputrain {

// Several threads may use a pattern at once. Its functions throw InputError.
class SplitPattern {
 public:
  explicit SplitPattern(std::string_view pattern, bool is_literal = false);

  // Calls `visit` for each match and for each stretch between matches, in order.
  void split(std::string_view text, const std::function<void(std::string_view)>& visit) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace gputrain
