// Lets rank 0 read the values that the other ranks keep, a block at a time and in any order.
#include <array>

#include "runtime/worker/replica.hpp"

namespace gputrain {
namespace {

// A request without values ends the reading.
struct Request {
  std::size_t source = 0, parameter = 0;
  std::int64_t first = 0;
  std::size_t count = 0;
};

}  // namespace

void read_from_all_ranks(const Replica& replica, const std::function<void(const nn::Snapshot&)>& read) {
  const Group& group = replica.group;
  const bool has_shards = replica.trainer.has_shards();
  if (group.rank() != 0 && !has_shards) return;
  const Heartbeat::Activity earlier = replica.status.begin(Heartbeat::saving);
  replica.trainer.gather_weights();
  nn::Snapshot view = replica.trainer.view([&](int owner, std::span<float> values) {
    group.send_to_first(owner, std::as_writable_bytes(values));
  });
  const std::array sources{&view.weights, &view.first_moments, &view.second_moments, &view.unaveraged};
  const nn::Parameters& parameters = replica.trainer.parameters();
  Request request;
  if (group.rank() != 0) {
    std::vector<float> values;
    for (group.broadcast_value(request); request.count > 0; group.broadcast_value(request)) {
      values.resize(request.count);
      (*sources.at(request.source))(parameters.at(request.parameter), request.first, values);
    }
    replica.status.begin(earlier);
    return;
  }
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (!*sources.at(i)) continue;
    *sources.at(i) = [&, i, source = *sources.at(i)](const nn::Parameter& parameter, std::int64_t first,
                                                     std::span<float> values) {
      const std::size_t index =
          std::ranges::find(parameters, parameter.name, &nn::Parameter::name) - parameters.begin();
      Request wanted{i, index, first, values.size()};
      if (has_shards && !parameter.is_frozen) group.broadcast_value(wanted);
      source(parameter, first, values);
      ++replica.status.progress;
    };
  }
  read(view);
  if (has_shards) group.broadcast_value(request);
  replica.status.begin(earlier);
}

}  // namespace gputrain
