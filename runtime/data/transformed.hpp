// Makes a vector out of a range, element by element.
#pragma once

#include <functional>
#include <vector>

namespace gputrain {

// Returns what `function`, which may be a pointer to a member, gives for each element, in order.
template <class Range, class Function>
auto transformed(const Range& range, const Function& function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *std::begin(range)))>> results;
  results.reserve(std::size(range));
  for (const auto& element : range) results.push_back(std::invoke(function, element));
  return results;
}

}  // namespace gputrain
