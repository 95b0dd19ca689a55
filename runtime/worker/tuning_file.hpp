// The on-disk cache of autotuning results. There is one file per GPU model and set of library versions, with
// one checksummed line per problem. A problem is a string that identifies an operation and its shapes.
#pragma once

#include <map>

#include "nn/graph/backend.hpp"
#include "runtime/base/files.hpp"

namespace gputrain {

// Returns the kernel chosen for each problem. Damaged lines are skipped.
std::map<std::string, std::string> parse_tuning_file(std::string_view text);

// Lines are only appended, each in a single write, so any number of runs can share the file without a lock. A
// damaged line or an inaccessible file costs only the time to tune again.
class TuningFile : public nn::TuningCache {
 public:
  // `scope` names the GPU model and the library versions. Without a folder, results are kept only in memory.
  TuningFile(const std::optional<fs::path>& folder, const std::string& scope);

  std::optional<std::string> find(const std::string& problem) override;
  void store(const std::string& problem, const std::string& kernel) override;

 private:
  fs::path file_;
  std::map<std::string, std::string> kernels_;
};

}  // namespace gputrain
