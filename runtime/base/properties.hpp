// Named values that describe something, to say how two of its kind differ.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace gputrain {

using Properties = std::map<std::string, std::string>;

// Without those that `names` lists. A name that ends in a dot stands for all that start with it.
Properties without(Properties properties, const std::vector<std::string>& names);

// A line for each of the first few, like "optimizer.lr is 0.1 here and 0.2 in the checkpoint". Empty for
// none.
std::string differences(const Properties& first, const std::string& where_first, const Properties& second,
                        const std::string& where_second);

}  // namespace gputrain
