// A program has two *slots* for each page: one for the forward pass, and one for the backward pass, which
// come in reverse. All ranks fetch in the order of the slots. Their programs differ with their batches and
// GPUs, so they only have to agree on which slots are needed, and on how many precede each other exchange.
#include "nn/passes/fetch.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "nn/graph/step_ops.hpp"
#include "nn/passes/recompute.hpp"

namespace gputrain::nn {
namespace {

class FetchPlan {
 public:
  FetchPlan(const Graph& graph, const Program& program)
      : graph_(graph), program_(program), positions_(2 * graph.pages.size()), demands_(positions_.size()) {
    place_ahead_of(find_first_reads());
    for (int i = 0; i < std::ssize(program); ++i) {
      if (program[i].is<Exchange>())
        demands_.push_back(static_cast<int>(std::ranges::upper_bound(positions_, i) - positions_.begin()));
    }
  }

  // Only a program with a backward pass has a kind.
  std::optional<int> kind() const { return kind_; }
  // Holds 1 for each slot that is needed, and then for each exchange the number of slots that precede it.
  const std::vector<int>& demands() const { return demands_; }

  // `agreed` is laid out like the demands, and is nowhere smaller.
  Program insert(const std::vector<int>& agreed) const {
    Program result;
    int slot = 0;
    const auto fetch_up_to = [&](int position, int least_slots) {
      for (; slot < std::ssize(positions_) && (positions_[slot] <= position || slot < least_slots); ++slot) {
        const bool was_fetched = slot != forward_slot_of(slot) && agreed[forward_slot_of(slot)] != 0;
        if (agreed[slot] != 0) append_fetch(result, page_of(slot), was_fetched);
      }
    };
    auto before_exchange = agreed.begin() + std::ssize(positions_);
    for (int i = 0; i < std::ssize(program_); ++i) {
      fetch_up_to(i, program_[i].is<Exchange>() ? *before_exchange++ : 0);
      if (!program_[i].is<Refetch>()) result.push_back(program_[i]);
    }
    // The last slots may be needed by other ranks alone.
    fetch_up_to(static_cast<int>(program_.size()), 0);
    return result;
  }

 private:
  int forward_slot_of(int slot) const {
    return std::min(slot, static_cast<int>(positions_.size()) - 1 - slot);
  }
  int page_of(int slot) const { return graph_.pages[forward_slot_of(slot)]; }

  // Returns for each slot the first op that reads it or a later one.
  std::vector<int> find_first_reads() {
    const auto slots = static_cast<int>(positions_.size());
    std::map<int, int> forward_slots;
    for (int slot = 0; slot < slots / 2; ++slot) forward_slots[page_of(slot)] = slot;
    std::vector first_reads(slots, static_cast<int>(program_.size()));
    for (int i = 0; i < std::ssize(program_); ++i) {
      if (const auto* mark = program_[i].get_if<Refetch>()) kind_ = mark->kind;
      for (const Tensor& read : program_[i].access().reads) {
        const auto found = forward_slots.find(read.buffer);
        if (found == forward_slots.end()) continue;
        const int slot = kind_ ? slots - 1 - found->second : found->second;
        first_reads[slot] = std::min(first_reads[slot], i);
        demands_[slot] = 1;
      }
    }
    for (int slot = slots - 2; slot >= 0; --slot)
      first_reads[slot] = std::min(first_reads[slot], first_reads[slot + 1]);
    return first_reads;
  }

  // Both a page's transfer and the products with it take time in proportion to its size. A fetch therefore
  // starts when earlier pages of twice its size are still to be used, which leaves room for uneven rates.
  void place_ahead_of(const std::vector<int>& first_reads) {
    const auto bytes_of = [&](int slot) { return demands_[slot] * graph_.buffers[page_of(slot)].bytes; };
    for (int slot = 0; slot < std::ssize(positions_); ++slot) {
      int earlier = slot;
      for (std::size_t bytes = 0; earlier > 0 && bytes < 2 * bytes_of(slot);) bytes += bytes_of(--earlier);
      positions_[slot] = demands_[slot] != 0 ? first_reads[earlier] : first_reads.back();
    }
    for (auto slot = std::ssize(positions_) - 2; slot >= 0; --slot)
      positions_[slot] = std::min(positions_[slot], positions_[slot + 1]);
  }

  void append_fetch(Program& ops, int page, bool was_fetched) const {
    const Tensor& share = graph_.buffers[page].share;
    const Tensor first_share{page, 0, share.shape, share.type};
    const int shares = graph_.shares_of(first_share);
    for (int index = 0; index < shares; ++index) {
      // An emulation fills the whole page, since the arena may hold values that are not finite.
      if (index != graph_.rank % shares && !graph_.is_emulated) continue;
      const Op copy = Copy{share, first_share.slice(index * share.size(), share.shape), true};
      ops.push_back(std::exchange(was_fetched, false) ? copy.recomputing({first_share}) : copy);
    }
    if (shares > 1)
      ops.emplace_back(Exchange{ExchangeKind::all_gather,
                                first_share.reshaped(share.shape.with_rows(shares * share.shape.n))});
  }

  const Graph& graph_;
  const Program& program_;
  std::optional<int> kind_;
  std::vector<int> positions_;  // The op before which each slot is fetched. They never decrease.
  std::vector<int> demands_;
};

}  // namespace

std::vector<Program> recompute_and_fetch(const Graph& graph, std::vector<Program> programs,
                                         const Collective* collective) {
  for (Program& program : programs) program = recompute(graph, program);
  std::vector<FetchPlan> plans;
  std::map<int, std::vector<int>> agreed;  // By kind.
  for (const Program& program : programs) {
    const FetchPlan& plan = plans.emplace_back(graph, program);
    if (!plan.kind()) continue;
    std::vector<int>& largest = agreed.try_emplace(*plan.kind(), plan.demands()).first->second;
    std::ranges::transform(largest, plan.demands(), largest.begin(), std::ranges::max);
  }
  for (auto& [kind, demands] : agreed) {
    if (collective != nullptr && graph.has_divided_pages()) collective->agree_on_largest(demands);
  }
  std::vector<Program> result;
  for (const FetchPlan& plan : plans)
    result.push_back(plan.insert(plan.kind() ? agreed.at(*plan.kind()) : plan.demands()));
  return result;
}

}  // namespace gputrain::nn
