#include "runtime/config/encoding.hpp"

#include "runtime/formats/csv_file.hpp"

namespace gputrain {

IndexMap match_inputs(const Encoding& stored, const Encoding& now) {
  IndexMap map;
  for (std::size_t c = 0; c < stored.columns.size() && c < now.columns.size(); ++c) {
    for (int i = 0; i < now.columns[c].width(); ++i)
      map.sources.push_back(i < stored.columns[c].width() ? map.stored_count++ : IndexMap::absent);
  }
  return map;
}

IndexMap match_names(const std::vector<std::string>& stored, const std::vector<std::string>& now) {
  const NameIndex index(stored);
  IndexMap map{static_cast<int>(stored.size())};
  for (const std::string& name : now) {
    const std::optional<std::size_t> found = index.find(name);
    map.sources.push_back(found ? static_cast<int>(*found) : IndexMap::absent);
  }
  return map;
}

}  // namespace gputrain
