// The tuning cache on disk: a file per card and library versions, with a checksummed line per problem.
#pragma once

#include <map>

#include "nn/graph/backend.hpp"
#include "runtime/base/files.hpp"

namespace gputrain {

// The kernel for each problem.
std::map<std::string, std::string> parse_tuning_file(std::string_view text);

// Lines are only appended, each in one write, so any number of runs can share it without a lock. A line that
// is damaged, and a file that cannot be read or written, cost only the time to tune again.
class TuningFile : public nn::TuningCache {
 public:
  TuningFile(const std::optional<fs::path>& folder, const std::string& scope);

  std::optional<std::string> find(const std::string& problem) override;
  void store(const std::string& problem, const std::string& kernel) override;

 private:
  fs::path file_;
  std::map<std::string, std::string> kernels_;
};

}  // namespace gputrain
