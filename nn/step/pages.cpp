#include "nn/step/pages.hpp"

#include <algorithm>
#include <set>

#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {
namespace {

void page_if_large(Graph& graph, const Tensor& frozen, const Recipe& recipe) {
  const auto size = static_cast<std::int64_t>(graph.buffers[frozen.buffer].bytes / size_of(frozen.type));
  if (graph.is_paged(frozen) || size < min_size_to_page) return;
  const int shares = recipe.savings.shard_weights ? recipe.ranks.count() : 1;
  const Lifetime on_host = shares > 1 ? Lifetime::host_visible : Lifetime::offloaded;
  const Tensor share =
      graph.add(flat_shape(round_up<std::int64_t>(ceil_div<std::int64_t>(size, shares), parameter_alignment)),
                frozen.type, recipe.savings.offload ? on_host : Lifetime::persistent);
  graph.buffers[frozen.buffer] = {shares * share.bytes(), Lifetime::paged, true, share};
}

}  // namespace

void finish_pages(Graph& graph, const Parameters& parameters, const Recipe& recipe,
                  const std::map<int, int>& averages) {
  graph.rank = recipe.ranks.rank;
  graph.is_emulated = recipe.ranks.is_emulated;
  std::set<int> listed;
  for (const Parameter& parameter : parameters) {
    for (const Tensor& copy : {parameter.value, parameter.half}) {
      if (copy && parameter.is_frozen && recipe.savings.uses_pages()) page_if_large(graph, copy, recipe);
      if (!graph.is_paged(copy) || !listed.insert(copy.buffer).second) continue;
      graph.pages.push_back(copy.buffer);
      if (averages.contains(copy.buffer)) graph.pages.push_back(averages.at(copy.buffer));
    }
  }
}

Program only_fetches_of(Graph& graph, const Program& ops) {
  Program reads;
  for (const Op& op : ops) {
    for (const Tensor& read : op.access().reads) {
      if (graph.is_paged(read)) reads.emplace_back(Copy{read.reshaped({}), graph.add({}, read.type)});
    }
  }
  return reads;
}

}  // namespace gputrain::nn
