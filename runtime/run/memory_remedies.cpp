// Says what would help a step that does not fit in memory.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "runtime/base/memory.hpp"
#include "runtime/base/text.hpp"
#include "runtime/devices/assign.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/run/memory_plan.hpp"

namespace gputrain {
namespace {

// Returns a line of flags for each way to fit the step that needs fewer passes than the ways before it.
// Weights are fetched only if nothing else helps.
Keys find_flags(const nn::Recipe& recipe, std::size_t available, std::size_t on_host) {
  const bool can_shard =
      recipe.trains && recipe.ranks.count() > 1 && recipe.data.mode != nn::DataMode::hosted;
  Keys remedies;
  int fewest = std::numeric_limits<int>::max();
  for (const nn::Savings& savings :
       savings_by_cost({recipe.trains, can_shard, can_shard, recipe.is_for_gpu}, recipe.savings)) {
    if (!remedies.empty() && savings.uses_pages() && !recipe.savings.uses_pages()) break;
    nn::Recipe changed = recipe;
    changed.savings = savings;
    const std::optional<int> passes = fewest_passes(changed, available);
    if (!passes || *passes >= fewest) continue;
    if (const nn::MemoryEstimate needed = estimate_memory(changed);
        savings.offload && needed.pinned * recipe.ranks.count() + needed.offloaded > on_host)
      continue;
    std::string& flags = remedies.emplace_back(fmt::format("--set train.accumulate={}", fewest = *passes));
    for (const auto& [key, saving] : saving_keys) {
      if (savings.*saving && !(recipe.savings.*saving)) flags += fmt::format(" --set train.{}=true", key);
    }
  }
  return remedies;
}

std::string describe_parts(const nn::MemoryEstimate& needed) {
  return fmt::format("activations take {}, and the weights, optimizer and data {}",
                     human_bytes(needed.activations), human_bytes(needed.persistent));
}

// Fits the step with the most passes and savings that `auto` allows, of which only offloading stays open.
// That tells whether anything fits, with far fewer estimates than finding the fastest settings takes.
Fitted fit_most_frugally(Settings settings, const DataDescription& data, const Plan& plan) {
  TrainSettings& train = settings.train;
  const nn::Savings least = savings_for(settings, data, plan).back();
  train.savings = {least.recompute, least.shard_optimizer, least.shard_weights, train.savings.offload};
  if (std::exchange(train.accumulate_is_auto, false)) train.accumulate = std::ranges::min(batches_of(plan));
  return fit_to_memory(settings, data, plan);
}

// Returns the batch with which that many GPUs like `smallest`, all on its node, hold the step. It is the
// run's own, as far as that gives each of them enough samples.
std::optional<int> batch_that_fits(int count, Settings settings, const DataDescription& data, Plan plan,
                                   const RankPlan& smallest) {
  plan.ranks.assign(count, smallest);
  // A batch norm may need two samples in each pass.
  for (const int least_rows : {1, 2}) {
    int& batch = settings.train.batch_size;
    batch = std::max(batch, least_rows * count * settings.train.accumulate);
    for (int rank = 0; rank < count; ++rank) {
      plan.ranks[rank].rank = rank;
      plan.ranks[rank].batch = nn::split_evenly(batch, count, rank).size();
    }
    if (const Fitted fitted = fit_most_frugally(settings, data, plan); fitted.is_valid)
      return fitted.fits ? std::optional(batch) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<std::string> find_gpu_count(const Settings& stated, const DataDescription& data,
                                          const Plan& plan, const RankPlan& smallest) {
  if (!smallest.gpu) return std::nullopt;
  static constexpr std::array counts{2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64};
  const auto batch_for = [&](int count) { return batch_that_fits(count, stated, data, plan, smallest); };
  const auto* fewest = std::ranges::partition_point(
      counts, [&](int count) { return count <= plan.world_size || !batch_for(count); });
  if (fewest == counts.end()) return std::nullopt;
  const int batch = batch_for(*fewest).value();
  return fmt::format(
      "{} such GPUs{}", *fewest,
      batch > stated.train.batch_size ? fmt::format(" and --set train.batch_size={}", batch) : "");
}

std::optional<std::string> find_host_memory(const Settings& stated, const DataDescription& data, Plan plan) {
  for (RankPlan& rank : plan.ranks) rank.host_memory_mib.reset();
  const std::vector<RankMemory> memory =
      memory_of_ranks(fit_most_frugally(stated, data, plan).settings, data, plan);
  if (!std::ranges::all_of(memory, &RankMemory::may_fit)) return std::nullopt;
  const std::size_t needed = std::ranges::max(memory, {}, &RankMemory::needed_on_host).needed_on_host;
  return fmt::format("{} MiB of host memory, for train.offload", (needed / 9 * 10 >> 20) + 1);
}

std::optional<std::string> find_context(const Settings& stated, DataDescription data, const Plan& plan) {
  constexpr int shortest = 128;
  for (nn::DataLayout& layout = data.layout; layout.has_tokens() && layout.input.w >= 2 * shortest;) {
    layout.output.w = layout.target.w = layout.input.w /= 2;
    if (fit_most_frugally(stated, data, plan).fits)
      return fmt::format(
          "--set data.context={}{}", layout.input.w,
          data.fitted_keys.contains("data.context") ? ", for examples that are no longer" : "");
  }
  return std::nullopt;
}

}  // namespace

std::string describe_shortage(const RankMemory& memory, const RankPlan& rank) {
  if (memory.may_fit_on_device() && !memory.fits_on_host())
    return fmt::format("train.offload needs {} of the host's memory, and {} has room for {}",
                       human_bytes(memory.needed_on_host), printable(rank.host),
                       human_bytes(memory.available_on_host));
  return fmt::format("the step needs {}, and {} has room for {}", human_bytes(memory.needed.total()),
                     rank.gpu ? label(*rank.gpu) : "this machine", human_bytes(memory.available));
}

void refuse_misfit(const Settings& stated, const Fitted& fitted, const DataDescription& data,
                   const Plan& plan) {
  if (fitted.fits || !fitted.is_valid) return;
  const std::vector<RankMemory> memory = memory_of_ranks(fitted.settings, data, plan);
  const auto tight = std::ranges::find_if_not(memory, &RankMemory::may_fit);
  if (tight == memory.end()) return;
  const RankPlan& rank = plan.ranks[tight - memory.begin()];
  Keys remedies = find_flags(recipe_of(stated, data, plan, rank),
                             rank.gpu ? tight->available : room_on_cpu(plan, rank, true), offload_room(rank));
  for (const auto& remedy : {find_gpu_count(stated, data, plan, rank), find_host_memory(stated, data, plan),
                             find_context(stated, data, plan)}) {
    if (remedy) remedies.push_back(*remedy);
  }
  throw DoesNotFit(fmt::format(
      "out of memory: {}\n{}\nthat is with {}\n{}", describe_shortage(*tight, rank),
      describe_parts(tight->needed), describe_savings(fitted.settings.train),
      remedies.empty()
          ? "neither more such GPUs nor other settings make that fit: use more memory, or a smaller model"
          : fmt::format("it fits with {}", fmt::join(remedies, "\nor with "))));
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
  const Keys remedies = find_flags(recipe, available, available_memory());
  return fmt::format(
      "out of memory: the step needs {}, and {}\n{}\n{}", human_bytes(needed.total()), room,
      describe_parts(needed),
      remedies.empty()
          ? "no setting makes that fit: free some memory, freeze more of the model, or use more GPUs"
          : fmt::format("it fits with {}", fmt::join(remedies, "\nor with ")));
}

}  // namespace gputrain
