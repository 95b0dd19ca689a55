// The weights or the checkpoint that a rank starts from.
#pragma once

#include "runtime/comm/group.hpp"
#include "runtime/comm/messages.hpp"

namespace gputrain {

class StartingPoint {
 public:
  // Opens and checks the files, but reads no values. Only rank 0 throws if they do not fit.
  StartingPoint(const WorkerJob& job, const Settings& settings, const nn::Parameters& parameters);

  // All ranks must call this together. Each reads its own files if all have opened the very same ones. If
  // not, as on other nodes, rank 0 passes its values on while the trainers read them.
  Checkpoint share(const Group& group) &&;

 private:
  void open(const WorkerJob& job, const Settings& settings, const nn::Parameters& parameters);

  Checkpoint start_;
  std::string identity_;  // Of the files. It is empty if this rank has opened none.
  std::int64_t all_values_ = 0, trainable_values_ = 0;
};

// Returns a source that gives every rank the values of rank 0's `source`. All ranks must read the same blocks
// in the same order.
nn::ValueSource broadcast_values(const Group& group, nn::ValueSource source);

}  // namespace gputrain
