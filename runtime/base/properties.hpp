// Properties are named text values that describe a config or a data set, so that two can be compared and
// their differences reported.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace gputrain {

using Properties = std::map<std::string, std::string>;

// Returns `properties` without the listed names. A name that ends in a dot removes every property that starts
// with it.
Properties without(Properties properties, const std::vector<std::string>& names);

// Describes the first few differences, one on each line, like "optimizer.lr is 0.1 here and 0.2 in the
// checkpoint", where `where_first` is "here". Returns "" if there is no difference.
std::string differences(const Properties& first, const std::string& where_first, const Properties& second,
                        const std::string& where_second);

}  // namespace gputrain
