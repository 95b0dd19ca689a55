#include "nn/passes/simplify.hpp"

#include <map>
#include <set>

#include "nn/graph/plugin_call.hpp"

namespace gputrain::nn {

void remove_dead_ops(const Graph& graph, Program& program) {
  std::set<int> read_later;
  const auto is_unused = [&](const Tensor& written) {
    return !written || (graph.is_temporary(written) && !read_later.contains(written.buffer));
  };
  Program kept;
  for (auto op = program.rbegin(); op != program.rend(); ++op) {
    const Access& access = op->access();
    if (!access.writes.empty() && std::ranges::all_of(access.writes, is_unused)) continue;
    for (const Tensor& read : access.reads) read_later.insert(read.buffer);
    kept.push_back(*op);
  }
  program.assign(kept.rbegin(), kept.rend());
}

void hoist_constants(Graph& graph, Program& program, Program& preparation) {
  constexpr std::size_t most_bytes = 16 << 20;
  std::map<int, int> writers;
  for (const Op& op : program) {
    for (const Tensor& written : op.access().writes) ++writers[written.buffer];
  }
  std::set<int> hoisted;
  const auto is_constant = [&](const Tensor& read) {
    return !read || (graph.buffers[read.buffer].is_frozen && !graph.is_paged(read)) ||
           hoisted.contains(read.buffer);
  };
  const auto can_last = [&](const Tensor& written) {
    return !written ||
           (graph.is_temporary(written) && writers[written.buffer] == 1 && written.bytes() <= most_bytes);
  };
  Program rest;
  for (const Op& op : program) {
    const auto& [reads, writes, recomputed] = op.access();
    if (!reads.empty() && !writes.empty() && !op.is<PluginCall>() &&
        std::ranges::all_of(reads, is_constant) && std::ranges::all_of(writes, can_last)) {
      for (const Tensor& written : writes) hoisted.insert(written.buffer);
      preparation.push_back(op);
      continue;
    }
    for (const Tensor& read : reads) {
      if (read && hoisted.contains(read.buffer)) graph.buffers[read.buffer].lifetime = Lifetime::persistent;
    }
    rest.push_back(op);
  }
  program = std::move(rest);
}

}  // namespace gputrain::nn
