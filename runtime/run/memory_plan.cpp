#include "runtime/run/memory_plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "nn/cpu/cpu_backend.hpp"
#include "runtime/base/memory.hpp"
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

std::optional<std::int64_t> room_mib_of(const Settings& settings, const RankPlan& rank) {
  if (!rank.gpu) return std::nullopt;
  return std::max<std::int64_t>(
      0, tensor_room_mib(settings.devices, *rank.gpu, rank.gpu->memory_mib - rank.gpu->reserved_mib));
}

// Ranks that are alike in their batch and their memory are listed once.
std::vector<RankBudget> budgets_of(const Settings& settings, const DataDescription& data, const Plan& plan,
                                   bool modest = false) {
  std::map<std::pair<int, std::size_t>, std::size_t> positions;
  std::vector<RankBudget> budgets;
  for (const RankPlan& rank : plan.ranks) {
    const std::optional<std::int64_t> room_mib = room_mib_of(settings, rank);
    const std::size_t bytes =
        room_mib ? static_cast<std::size_t>(*room_mib) << 20 : room_on_cpu(plan, rank, modest);
    const auto [position, is_new] = positions.try_emplace({rank.batch, bytes}, budgets.size());
    if (is_new) budgets.push_back({recipe_of(settings, data, plan, rank), bytes});
    budgets[position->second].ranks.push_back(rank.rank);
  }
  return budgets;
}

std::vector<RankMemory> memory_of(const std::vector<RankBudget>& budgets, const Plan& plan) {
  std::vector<RankMemory> memory(plan.ranks.size());
  for (const RankBudget& budget : budgets) {
    const nn::MemoryEstimate estimate = estimate_memory(budget.recipe);
    for (const int rank : budget.ranks) memory[rank] = {estimate, budget.bytes};
  }
  for (const RankPlan& rank : plan.ranks) {
    if (!budgets.front().recipe.savings.offload) continue;
    RankMemory& own = memory[rank.rank];
    own.available_on_host = offload_room(rank);
    own.needed_on_host = own.needed.offloaded;
    for (const RankPlan& other : plan.ranks)
      own.needed_on_host += other.host == rank.host ? memory[other.rank].needed.pinned : 0;
  }
  return memory;
}

struct Choice {
  nn::Savings savings;
  int passes = 1;
};

// Only `accumulate: auto` may raise the number of passes.
std::optional<Choice> try_to_fit(std::vector<RankBudget> budgets, const Plan& plan,
                                 const nn::Savings& savings, bool may_add_passes) {
  int passes = budgets.front().recipe.passes;
  for (auto& [recipe, bytes, ranks] : budgets) {
    recipe.savings = savings;
    const std::optional<int> fewest = may_add_passes ? fewest_passes(recipe, bytes) : passes;
    if (!fewest) return std::nullopt;
    passes = std::max(passes, *fewest);
  }
  if (may_add_passes && !savings.offload) return {{savings, passes}};
  for (RankBudget& budget : budgets) budget.recipe.passes = passes;
  if (!std::ranges::all_of(memory_of(budgets, plan), &RankMemory::fits)) return std::nullopt;
  return {{savings, passes}};
}

// Returns a step's time in the time of one token. A pass that fetches its weights takes at least as long as
// their transfer, which on a GPU is about that of 8,192 tokens.
double time_with_fetches(const Choice& choice, const nn::Recipe& recipe) {
  const double tokens = 1.0 * recipe.batch_slice.size() * recipe.data.input.w;
  return std::max(tokens * (choice.savings.recompute ? 4.0 / 3 : 1), 8192.0 * choice.passes);
}

std::optional<Choice> fastest_that_fits(const std::vector<RankBudget>& budgets, const Plan& plan,
                                        const std::vector<nn::Savings>& candidates, bool may_add_passes) {
  const nn::Recipe& recipe = budgets.front().recipe;
  for (nn::Savings savings : candidates) {
    const std::optional<Choice> choice = try_to_fit(budgets, plan, savings, may_add_passes);
    if (!choice) continue;
    // Each pass fetches all weights again, so fewer passes may be worth recomputing.
    if (std::exchange(savings.recompute, true) || !savings.uses_pages() || choice->passes == 1 ||
        !recipe.data.has_tokens() || std::ranges::count(candidates, savings) == 0)
      return choice;
    const std::optional<Choice> other = try_to_fit(budgets, plan, savings, may_add_passes);
    return other && time_with_fetches(*other, recipe) < time_with_fetches(*choice, recipe) ? other : choice;
  }
  return std::nullopt;
}

// Sharding shortens the update, sends fewer bytes, and lets the forward pass hide some of them. For a small
// model, that does not make up for the further collectives.
bool is_faster_sharded(const Settings& settings, const DataDescription& data, const Plan& plan) {
  constexpr std::int64_t fewest_parameters = 100'000'000;
  const std::string precision = choose_precision(settings.train, plan);
  return plan.backend == "cuda" && precision != "fp32" && precision != "tf32" &&
         count_trainable(trace_model(settings, data.layout).parameters) >= fewest_parameters;
}

Settings with_choice(const Settings& settings, const Choice& choice) {
  Settings changed = settings;
  if (settings.train.accumulate_is_auto)
    changed = read_settings(
        Config(settings.config).set("train.accumulate", std::to_string(choice.passes), "accumulate: auto"));
  changed.train.savings = choice.savings;
  return changed;
}

}  // namespace

std::vector<nn::Savings> savings_by_cost(const nn::Savings& open, const nn::Savings& given) {
  static const std::vector<nn::Savings> all{{},
                                            {.shard_optimizer = true},
                                            {.recompute = true},
                                            {.recompute = true, .shard_optimizer = true},
                                            {.shard_weights = true},
                                            {.recompute = true, .shard_weights = true},
                                            {.offload = true},
                                            {.recompute = true, .offload = true},
                                            {.shard_weights = true, .offload = true},
                                            {.recompute = true, .shard_weights = true, .offload = true}};
  std::vector<nn::Savings> allowed;
  for (nn::Savings savings : all) {
    for (const auto& [key, saving] : saving_keys)
      savings.*saving = (savings.*saving && open.*saving) || given.*saving;
    savings.shard_optimizer |= savings.shard_weights;
    // An offloaded optimizer can be sharded only together with the weights that it trains.
    savings.shard_weights |= open.shard_weights && savings.offload && savings.shard_optimizer;
    if (std::ranges::count(allowed, savings) == 0) allowed.push_back(savings);
  }
  return allowed;
}

std::vector<nn::Savings> savings_for(const Settings& settings, const DataDescription& data,
                                     const Plan& plan) {
  nn::Savings open;
  for (const auto& [key, saving] : saving_keys)
    open.*saving = settings.properties.at(fmt::format("train.{}", key)) == "auto";
  nn::Savings stated = settings.train.savings;
  const bool can_shard = plan.ranks.size() > 1 && data.layout.mode != nn::DataMode::hosted;
  open.shard_weights &= can_shard && (open.shard_optimizer || stated.shard_optimizer);
  open.shard_optimizer &= can_shard;
  open.offload &= plan.backend == "cuda";
  stated.shard_optimizer |= open.shard_optimizer && is_faster_sharded(settings, data, plan);
  return savings_by_cost(open, stated);
}

nn::Recipe recipe_of(const Settings& settings, DataDescription data, const Plan& plan, const RankPlan& rank) {
  if (data.layout.mode != nn::DataMode::hosted) data.layout.mode = data.mode_for(room_mib_of(settings, rank));
  nn::Recipe recipe =
      make_recipe(settings, data, choose_precision(settings.train, plan), batches_of(plan), rank.rank);
  recipe.is_for_gpu = rank.gpu.has_value();
  if (rank.gpu && rank.gpu->compute_capability > 0) recipe.gpu_generation = rank.gpu->compute_capability / 10;
  return recipe;
}

std::size_t room_on_cpu(const Plan& plan, const RankPlan& rank, bool modest) {
  const bool has_limit = modest && available_memory("MemTotal:") < nn::physical_memory();
  return (has_limit ? offload_room(rank) / 4 * 3 : nn::physical_memory()) /
         std::ranges::count(plan.ranks, rank.host, &RankPlan::host);
}

// The workers themselves and their data need the last tenth.
std::size_t offload_room(const RankPlan& rank) {
  return rank.host_memory_mib ? (static_cast<std::size_t>(*rank.host_memory_mib) << 20) / 10 * 9 : SIZE_MAX;
}

Fitted fit_to_memory(const Settings& settings, const DataDescription& data, const Plan& plan) try {
  const std::vector<nn::Savings> candidates = savings_for(settings, data, plan);
  const auto fit = [&](bool modest) {
    return fastest_that_fits(budgets_of(settings, data, plan, modest), plan, candidates,
                             settings.train.accumulate_is_auto);
  };
  // A CPU run that cannot be modest may still work, by swapping or because its limit is not enforced.
  std::optional<Choice> choice = plan.backend == "cpu" ? fit(true) : std::nullopt;
  if (!choice) choice = fit(false);
  if (choice) return {with_choice(settings, *choice), true};
  Fitted least;
  for (auto savings = candidates.rbegin(); savings != candidates.rend(); ++savings) {
    least = {with_choice(settings, {*savings, std::ranges::min(batches_of(plan))})};
    if (settings.train.savings.offload ||
        std::ranges::all_of(memory_of_ranks(least.settings, data, plan), &RankMemory::fits_on_host))
      break;
  }
  return least;
} catch (const nn::ModelError&) {
  return {.settings = settings, .is_valid = false};
}

std::string describe_savings(const TrainSettings& train) {
  Keys ways{counted(train.accumulate, "pass")};
  for (const auto& [key, saving] : saving_keys) {
    const bool is_implied = saving == &nn::Savings::shard_optimizer && train.savings.shard_weights;
    if (train.savings.*saving && !is_implied) ways.push_back(fmt::format("train.{}", key));
  }
  return listed(ways, "and");
}

std::optional<std::string> describe_choice(const Settings& stated, const Settings& fitted,
                                           const DataDescription& data, const Plan& plan) {
  const nn::Savings fastest = savings_for(stated, data, plan).front();
  const bool is_for_memory =
      fitted.train.savings != fastest || fitted.train.accumulate > stated.train.accumulate;
  if (!is_for_memory &&
      (fastest.shard_optimizer == stated.train.savings.shard_optimizer || fastest.shard_weights))
    return std::nullopt;
  return fmt::format("each batch takes {}, {}", describe_savings(fitted.train),
                     is_for_memory ? "to fit in memory" : "which is faster for a model of this size");
}

std::vector<RankMemory> memory_of_ranks(const Settings& settings, const DataDescription& data,
                                        const Plan& plan) {
  return memory_of(budgets_of(settings, data, plan), plan);
}

InferenceFit fit_inference(const Settings& settings, DataDescription data, const std::string& precision,
                           const Plan& plan, std::optional<int> wanted, int trainers) {
  std::size_t available = room_on_cpu(plan, plan.ranks.front(), true);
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
  recipe.savings.shard_weights = false;
  if (room_mib && settings.properties.at("train.offload") == "auto") {
    recipe.batch_size = 1;
    recipe.batch_slice = {0, 1};
    recipe.savings.offload = estimate_memory(recipe).total() > available;
  }
  return {nn::rows_to_infer(recipe, available / trainers, wanted), recipe.savings.offload};
}

}  // namespace gputrain
