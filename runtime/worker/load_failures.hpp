// Collects the samples that a rank's loading threads could not read, and lets all ranks agree on what
// follows: they skip them, or they stop before the step that has one.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "runtime/comm/group.hpp"
#include "runtime/data/dataset.hpp"

namespace gputrain {

class LoadFailures {
 public:
  // Failures are kept by training step, since batches are loaded ahead. All of a validation's go under this
  // one.
  static constexpr std::int64_t validation = -1;

  explicit LoadFailures(const DataDescription& data) : data_(data) {}

  // Any thread may call these three.
  void record(std::int64_t step, int sample, const std::string& error);
  bool has_failed(std::int64_t step, int sample);
  // Returns whether this rank's failures are already too many.
  bool are_too_many(std::int64_t step);

  // Joins the failures of all ranks, which must all call this. If they can be skipped, it passes a note on
  // each new one to `on_note`. Otherwise it returns the error that stops the run. Every rank gets the same
  // answer.
  std::optional<std::string> settle(std::int64_t step, const Group& group,
                                    const std::function<void(const std::string&)>& on_note);

 private:
  using Errors = std::map<int, std::string>;  // By sample.

  // Leaves out the samples that have been skipped before.
  Errors only_new(Errors errors) const;

  const DataDescription& data_;
  std::mutex mutex_;
  std::map<std::int64_t, Errors> pending_;
  std::set<int> skipped_;
};

}  // namespace gputrain
