// Compares what the ranks have learnt, so that a faulty GPU's values are never saved.
#include <fmt/format.h>

#include "runtime/run/load_weights.hpp"
#include "runtime/worker/replica.hpp"

namespace gputrain {

std::string check_ranks_agree(const Replica& replica, bool with_optimizer) {
  if (replica.group.size() == 1) return "";
  const Heartbeat::Activity earlier = replica.status.begin(Heartbeat::saving);
  replica.trainer.gather_weights();
  // Frozen weights are left out, since only rank 0 can read them back, and so are those that the ranks do
  // not hold in common.
  nn::Parameters parameters = without_frozen(replica.trainer.parameters());
  std::erase_if(parameters,
                [&](const nn::Parameter& parameter) { return replica.trainer.is_sharded(parameter); });
  const nn::Snapshot snapshot = replica.trainer.view();
  std::string of_weights = weights_fingerprint(parameters, snapshot.weights);
  std::string own = of_weights;
  if (with_optimizer && snapshot.unaveraged) own += weights_fingerprint(parameters, snapshot.unaveraged);
  for (const nn::ValueSource& moments : {snapshot.first_moments, snapshot.second_moments}) {
    if (with_optimizer && moments && !replica.trainer.has_shards())
      own += weights_fingerprint(only_trainable(parameters), moments);
  }
  const std::vector<std::string> all = replica.group.gather(own);
  replica.status.begin(earlier);
  if (replica.group.rank() != 0 || std::ranges::count(all, own) == std::ssize(all)) return of_weights;
  RanksDisagree error(fmt::format("the ranks' weights differ after step {}", snapshot.step));
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    if (2 * std::ranges::count(all, all[rank]) <= std::ssize(all)) error.outvoted.push_back(rank);
  }
  if (error.outvoted.size() == all.size()) error.outvoted.clear();
  throw std::move(error);
}

}  // namespace gputrain
