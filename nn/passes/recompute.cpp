#include "nn/passes/recompute.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "nn/graph/step_ops.hpp"

namespace gputrain::nn {
namespace {

// A temporary that the forward pass writes. All numbers are positions in the program.
struct Temporary {
  int first = 0, last = 0;  // Within the forward pass.
  std::optional<int> first_in_backward;
  bool can_be_repeated = true;
};
using Temporaries = std::map<int, Temporary>;  // By buffer.

std::vector<Tensor> operands_of(const Op& op) {
  std::vector<Tensor> operands = op.access().writes;
  operands.insert(operands.end(), op.access().reads.begin(), op.access().reads.end());
  std::erase_if(operands, [](const Tensor& operand) { return !operand; });
  return operands;
}

// An op that talks to other ranks, or leaves a lasting result such as a batch's statistics, runs only once.
bool can_repeat(const Graph& graph, const Op& op) {
  return !op.is<Exchange>() && std::ranges::all_of(op.access().writes, [&](const Tensor& written) {
    return !written || graph.is_temporary(written);
  });
}

Temporaries find_temporaries(const Graph& graph, const Program& program, int forward_end) {
  Temporaries temporaries;
  for (int i = 0; i < std::ssize(program); ++i) {
    for (const Tensor& written : program[i].access().writes) {
      if (i < forward_end && written && graph.is_temporary(written))
        temporaries.try_emplace(written.buffer, Temporary{i}).first->second.can_be_repeated &=
            can_repeat(graph, program[i]);
    }
    for (const Tensor& operand : operands_of(program[i])) {
      const auto found = temporaries.find(operand.buffer);
      if (found == temporaries.end()) continue;
      if (i < forward_end) found->second.last = i;
      if (i >= forward_end && !found->second.first_in_backward) found->second.first_in_backward = i;
    }
  }
  std::erase_if(temporaries, [](const auto& entry) { return !entry.second.can_be_repeated; });
  return temporaries;
}

// The memory that a cut before each op would cost, in bytes.
struct CutCosts {
  std::vector<double> crossing;      // What is written before the op, and read by it or later ones.
  std::vector<double> saved_before;  // What the backward pass needs of all earlier ops.
};

struct Cuts {
  std::vector<int> positions;  // From 0 to the end of the forward pass.
  double peak_bytes = HUGE_VAL;
};

// Returns the cuts that keep the least, given that no block of several ops may save more than `budget`.
Cuts cut_within(const CutCosts& costs, double budget) {
  const int end = static_cast<int>(costs.crossing.size()) - 1;
  const auto saved = [&](int first, int last) {
    return costs.saved_before[last] - costs.saved_before[first];
  };
  std::vector<double> kept(end + 1, HUGE_VAL);
  std::vector<int> block_start(end + 1);
  kept[0] = 0;
  for (int last = 1; last <= end; ++last) {
    for (int first = last - 1; first >= 0 && (first == last - 1 || saved(first, last) <= budget); --first) {
      if (kept[first] + costs.crossing[first] > kept[last]) continue;
      kept[last] = kept[first] + costs.crossing[first];
      block_start[last] = first;
    }
  }
  std::vector<int> positions{end};
  double largest_block = 0;
  for (int last = end; last > 0; last = block_start[last]) {
    largest_block = std::max(largest_block, saved(block_start[last], last));
    positions.insert(positions.begin(), block_start[last]);
  }
  return {positions, kept[end] + largest_block};
}

// The peak is what the cuts keep plus the largest block, as in Chen and others (2016). The cheapest cuts lie
// between a model's own blocks, where only one activation passes.
std::vector<int> choose_cuts(const Graph& graph, const Temporaries& temporaries, int forward_end) {
  CutCosts costs{std::vector<double>(forward_end + 1), std::vector<double>(forward_end + 1)};
  for (const auto& [buffer, temporary] : temporaries) {
    const auto bytes = static_cast<double>(graph.buffers[buffer].bytes);
    costs.crossing[temporary.first + 1] += bytes;
    costs.crossing[temporary.last + 1] -= bytes;
    if (temporary.first_in_backward) costs.saved_before[temporary.first + 1] += bytes;
  }
  for (auto* steps : {&costs.crossing, &costs.saved_before})
    std::partial_sum(steps->begin(), steps->end(), steps->begin());
  constexpr int budgets = 20;
  Cuts best;
  for (int i = 0; i < budgets; ++i) {
    Cuts cuts = cut_within(costs, costs.saved_before.back() * std::pow(0.8, i));
    if (cuts.peak_bytes < best.peak_bytes) best = std::move(cuts);
  }
  return best.positions;
}

// Adds the ops that restore the block from `first` to `end`, under the position at which they are needed.
void repeat_block(const Program& program, const Temporaries& temporaries, int first, int end,
                  std::map<int, Program>& repeats) {
  std::set<int> dropped;
  std::set<int> needed;
  auto position = static_cast<int>(program.size());
  for (const auto& [buffer, temporary] : temporaries) {
    if (temporary.first < first || temporary.last >= end) continue;
    dropped.insert(buffer);
    if (!temporary.first_in_backward) continue;
    needed.insert(buffer);
    position = std::min(position, *temporary.first_in_backward);
  }
  Program reversed;
  for (int i = end - 1; i >= first; --i) {
    const Access& access = program[i].access();
    if (std::ranges::none_of(access.writes,
                             [&](const Tensor& written) { return needed.contains(written.buffer); }))
      continue;
    for (const Tensor& read : access.reads) {
      if (dropped.contains(read.buffer)) needed.insert(read.buffer);
    }
    reversed.push_back(program[i]);
  }
  for (auto op = reversed.rbegin(); op != reversed.rend(); ++op) {
    std::vector<Tensor> recomputed;
    std::ranges::copy_if(op->access().writes, std::back_inserter(recomputed),
                         [&](const Tensor& written) { return dropped.erase(written.buffer) > 0; });
    repeats[position].push_back(op->recomputing(recomputed));
  }
}

}  // namespace

Program recompute(const Graph& graph, const Program& program) {
  const auto mark = std::ranges::find_if(program, &Op::is<Recompute>);
  if (mark == program.end()) return program;
  const auto forward_end = static_cast<int>(mark - program.begin());
  const Temporaries temporaries = find_temporaries(graph, program, forward_end);
  const std::vector<int> cuts = choose_cuts(graph, temporaries, forward_end);
  std::map<int, Program> repeats;
  // The backward pass starts with the last block, which is therefore kept whole.
  for (std::size_t i = 2; i < cuts.size(); ++i)
    repeat_block(program, temporaries, cuts[i - 2], cuts[i - 1], repeats);
  Program result;
  for (int i = 0; i < std::ssize(program); ++i) {
    append(result, repeats[i]);
    if (i != forward_end) result.push_back(program[i]);
  }
  return result;
}

}  // namespace gputrain::nn
