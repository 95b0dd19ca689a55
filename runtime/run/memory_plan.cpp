#include "runtime/run/memory_plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <map>

#include "nn/cpu/cpu_backend.hpp"
#include "runtime/base/text.hpp"
#include "runtime/devices/assign.hpp"
#include "runtime/devices/placement.hpp"

namespace gputrain {
namespace {

struct RankBudget {
  nn::Recipe recipe;
  std::size_t bytes = 0;
  std::vector<int> ranks;
};

// Ranks that are alike in their batch and their memory are listed once.
std::vector<RankBudget> budgets_of(const Settings& settings, DataDescription data, const Plan& plan) {
  const std::string precision = choose_precision(settings.train, plan);
  std::map<std::pair<int, std::size_t>, std::size_t> positions;
  std::vector<RankBudget> budgets;
  for (const RankPlan& rank : plan.ranks) {
    std::optional<std::int64_t> room_mib;
    if (const auto& gpu = rank.gpu)
      room_mib = std::max<std::int64_t>(
          0, tensor_room_mib(settings.devices, *gpu, gpu->memory_mib - gpu->reserved_mib));
    const std::size_t bytes =
        room_mib ? static_cast<std::size_t>(*room_mib) << 20
                 : nn::physical_memory() / std::ranges::count(plan.ranks, rank.host, &RankPlan::host);
    if (const auto [earlier, is_new] = positions.try_emplace({rank.batch, bytes}, budgets.size()); !is_new) {
      budgets[earlier->second].ranks.push_back(rank.rank);
      continue;
    }
    if (data.layout.mode != nn::DataMode::hosted) data.layout.mode = data.mode_for(room_mib);
    budgets.push_back(
        {make_recipe(settings, data, precision, batches_of(plan), rank.rank), bytes, {rank.rank}});
    budgets.back().recipe.is_for_gpu = rank.gpu.has_value();
    if (rank.gpu && rank.gpu->compute_capability > 0)
      budgets.back().recipe.gpu_generation = rank.gpu->compute_capability / 10;
  }
  return budgets;
}

// Returns a line of flags for each way to fit the step that needs fewer passes than the ways before it.
std::vector<std::string> find_remedies(const nn::Recipe& recipe, std::size_t available) {
  const bool can_recompute = recipe.trains && !recipe.recomputes;
  const bool can_shard =
      recipe.ranks.count() > recipe.ranks.shares() && recipe.data.mode != nn::DataMode::hosted;
  std::vector<std::string> remedies;
  int fewest = std::numeric_limits<int>::max();
  for (const auto& [shards, recomputes] :
       {std::pair(false, false), {true, false}, {false, true}, {true, true}}) {
    if ((shards && !can_shard) || (recomputes && !can_recompute)) continue;
    nn::Recipe changed = recipe;
    changed.ranks.shards_optimizer |= shards;
    changed.recomputes |= recomputes;
    const std::optional<int> passes = fewest_passes(changed, available);
    if (!passes || *passes >= fewest) continue;
    fewest = *passes;
    remedies.push_back(fmt::format("--set train.accumulate={}{}{}", fewest,
                                   shards ? " --set train.shard_optimizer=true" : "",
                                   recomputes ? " --set train.recompute=true" : ""));
  }
  return remedies;
}

// Returns the passes with which every rank's step fits. Only `accumulate: auto` may raise their number.
std::optional<int> passes_that_fit(const std::vector<RankBudget>& budgets, bool may_add_passes) {
  int passes = 1;
  for (const auto& [recipe, bytes, ranks] : budgets) {
    if (!may_add_passes && estimate_memory(recipe).total() > bytes) return std::nullopt;
    const std::optional<int> fewest = may_add_passes ? fewest_passes(recipe, bytes) : recipe.passes;
    if (!fewest) return std::nullopt;
    passes = std::max(passes, *fewest);
  }
  return passes;
}

Settings with_turned_on(const Settings& settings, const Keys& keys, std::optional<int> passes) {
  if (keys.empty() && !passes) return settings;
  Config config = settings.config;
  for (const std::string& key : keys) config.set(key, "true", key + ": auto");
  if (passes) config.set("train.accumulate", std::to_string(*passes), "accumulate: auto");
  Settings changed = read_settings(config);
  changed.turned_on = keys;
  return changed;
}

}  // namespace

Settings fit_to_memory(const Settings& settings, const DataDescription& data, const Plan& plan) try {
  const std::string shard = "train.shard_optimizer";
  const std::string recompute = "train.recompute";
  const auto is_open = [&](const std::string& key) {
    const bool can_shard = plan.ranks.size() > 1 && data.layout.mode != nn::DataMode::hosted;
    return settings.properties.at(key) == "auto" && (key != shard || can_shard);
  };
  const bool may_add_passes = settings.train.accumulate_is_auto;
  if (!may_add_passes && !is_open(shard) && !is_open(recompute)) return settings;
  // More passes cost the least, and a second forward pass the most.
  for (const Keys& keys : {Keys{}, Keys{shard}, Keys{recompute}, Keys{shard, recompute}}) {
    if (!std::ranges::all_of(keys, is_open)) continue;
    const Settings candidate = with_turned_on(settings, keys, std::nullopt);
    if (const auto passes = passes_that_fit(budgets_of(candidate, data, plan), may_add_passes))
      return may_add_passes ? with_turned_on(settings, keys, passes) : candidate;
  }
  return may_add_passes ? with_turned_on(settings, {}, std::ranges::min(batches_of(plan))) : settings;
} catch (const nn::ModelError&) {
  return settings;  // The caller's check of the model reports this, with what it knows of the data.
}

std::string describe_savings(const Settings& fitted) {
  Keys ways{counted(fitted.train.accumulate, "pass")};
  std::ranges::copy(fitted.turned_on, std::back_inserter(ways));
  return listed(ways, "and");
}

std::vector<RankMemory> memory_of_ranks(const Settings& settings, const DataDescription& data,
                                        const Plan& plan) {
  std::vector<RankMemory> memory(plan.ranks.size());
  for (const RankBudget& budget : budgets_of(settings, data, plan)) {
    const nn::MemoryEstimate estimate = estimate_memory(budget.recipe);
    for (const int rank : budget.ranks) memory[rank] = {estimate, budget.bytes};
  }
  return memory;
}

bool fits_in_memory_of(const Gpu& gpu, const Settings& settings, const DataDescription& data, Plan plan) {
  for (RankPlan& rank : plan.ranks) {
    rank.gpu->memory_mib = gpu.memory_mib;
    rank.gpu->reserved_mib = gpu.reserved_mib;
    rank.gpu->compute_capability = gpu.compute_capability;
  }
  try {
    return std::ranges::all_of(memory_of_ranks(fit_to_memory(settings, data, plan), data, plan),
                               &RankMemory::fits);
  } catch (const nn::ModelError& error) {
    settings.refuse(error);
  }
}

int rows_to_infer(const Settings& settings, DataDescription data, const std::string& precision,
                  const Plan& plan, std::optional<int> wanted, int trainers) {
  std::size_t available = nn::physical_memory() / plan.world_size;
  std::optional<std::int64_t> room_mib;
  for (const RankPlan& rank : plan.ranks) {
    if (!rank.gpu) continue;
    const auto own =
        tensor_room_mib(settings.devices, *rank.gpu, rank.gpu->free_mib.value_or(rank.gpu->memory_mib));
    room_mib = std::clamp<std::int64_t>(room_mib.value_or(own), 0, std::max<std::int64_t>(own, 0));
    available = static_cast<std::size_t>(*room_mib) << 20;
  }
  if (data.layout.mode != nn::DataMode::hosted) data.layout.mode = data.mode_for(room_mib);
  nn::Recipe recipe = make_recipe(settings, data, precision, std::array{settings.train.batch_size}, 0);
  recipe.trains = false;
  recipe.is_for_gpu = room_mib.has_value();
  return nn::rows_to_infer(recipe, available / trainers, wanted);
}

std::string explain(const nn::OutOfMemory& error, const nn::Recipe& recipe, const std::string& room) {
  nn::MemoryEstimate needed = estimate_memory(recipe);
  std::size_t available = error.available;
  // If the estimate fits, cuDNN or cuBLAS took more than it assumes. They would with other settings too.
  if (needed.total() <= available) {
    const std::size_t excess = std::max(error.needed, available + 1) - needed.total();
    needed.activations += excess;
    available -= std::min(available, excess);
  }
  const std::vector<std::string> remedies = find_remedies(recipe, available);
  const auto in_words = [](std::size_t bytes) { return human_bytes(static_cast<double>(bytes)); };
  return fmt::format(
      "out of memory: the step needs {}, and {}\nactivations take {}, and the weights, optimizer and data "
      "{}\n{}",
      in_words(needed.total()), room, in_words(needed.activations), in_words(needed.persistent),
      remedies.empty() ? "neither train.accumulate nor train.recompute makes that fit: free some memory, "
                         "freeze more of the model, or "
                         "divide the optimizer among more GPUs with train.shard_optimizer"
                       : fmt::format("the same batch fits with {}", fmt::join(remedies, "\nor with ")));
}

}  // namespace gputrain
