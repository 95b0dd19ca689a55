#include "runtime/devices/placement.hpp"

#include <algorithm>

#include "runtime/config/sections.hpp"
#include "runtime/devices/claims.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/selector.hpp"
#include "runtime/support/json.hpp"

namespace gputrain {
namespace {

// The config's own pools win over the user's.
DeviceSettings with_user_pools(DeviceSettings settings) {
  const auto names_a_pool = [](const std::string& selector) {
    return lowercase(selector).starts_with("pool:");
  };
  if (std::ranges::any_of(settings.gpus.value_or(Selectors{}), names_a_pool) ||
      std::ranges::any_of(settings.exclude, names_a_pool)) {
    settings.pools.merge(read_user_pools());
  }
  return settings;
}

Placement place(const Settings& settings, const Inventory& inventory, const JobContext& job,
                const Requirements& requirements) {
  Selection selection;
  if (settings.devices.cpu_ranks) {
    parse_selectors(settings.devices.exclude, with_user_pools(settings.devices).pools);
    for (const Gpu& gpu : inventory.gpus) selection.unused.push_back({gpu.index, "is not needed on the CPU"});
  } else {
    selection = select_gpus(with_user_pools(settings.devices), inventory, job, requirements);
  }
  Plan plan = assign_ranks(settings, selection, inventory.host);
  choose_precision(settings.train, plan);
  return {std::move(selection), std::move(plan)};
}

Placement place_here(const Settings& settings, const Inventory& inventory) {
  return place(settings, inventory, JobContext::from_environment(), Requirements::of_this_build());
}

// A CPU run does not ask the driver, which may be what is broken.
Inventory inventory_for(const Settings& settings) {
  return settings.devices.cpu_ranks ? Inventory{host_name()} : devices();
}

}  // namespace

Placement place_and_claim(const Settings& settings) {
  Inventory inventory = inventory_for(settings);
  if (inventory.gpus.empty()) return place_here(settings, inventory);
  const ClaimLock lock;
  read_claims(inventory);
  Placement placement = place_here(settings, inventory);
  placement.claims = take_claims(placement.plan, settings.devices.exclusive, lock);
  return placement;
}

std::string choose_precision(const TrainSettings& train, const Plan& plan) {
  if (plan.backend == "cpu") return "fp32";
  const auto old = std::ranges::find_if(
      plan.ranks, [](const RankPlan& rank) { return rank.gpu->compute_capability < 80; });
  const bool all_are_recent = old == plan.ranks.end();
  if (train.precision == "auto" && train.is_regression()) return all_are_recent ? "tf32" : "fp32";
  if (train.precision == "auto") return all_are_recent ? "bf16" : "fp16";
  if (!all_are_recent && (train.precision == "bf16" || train.precision == "tf32")) {
    throw DeviceError(
        fmt::format("{} has compute capability {}, and {} needs 8.0\ntry --set train.precision=auto",
                    label(*old->gpu), capability_text(old->gpu->compute_capability), train.precision));
  }
  return train.precision;
}

Plan plan(const Config& config) {
  const Settings settings = read_settings(config);
  return place_here(settings, inventory_for(settings)).plan;
}

Plan plan(const Config& config, const Inventory& other_machine) {
  const Requirements own = Requirements::of_this_build();
  Plan result =
      place(read_settings(config), other_machine, {}, own.cuda_major == 0 ? Requirements{} : own).plan;
  if (own.cuda_major == 0 && result.backend == "cuda")
    result.warnings.emplace_back("this build is CPU-only; the plan is that of a CUDA 13 build");
  return result;
}

std::string to_json(const Plan& plan) {
  Json ranks = Json::array();
  for (const RankPlan& rank : plan.ranks) {
    Json entry{{"rank", rank.rank}, {"host", rank.host}, {"batch", rank.batch}};
    if (const auto& gpu = rank.gpu)
      entry.update({{"index", gpu->index}, {"uuid", gpu->uuid}, {"pci", gpu->pci}, {"name", gpu->name}});
    ranks.push_back(entry);
  }
  Json unused = Json::array();
  for (const UnusedGpu& gpu : plan.unused) unused.push_back({{"index", gpu.index}, {"reason", gpu.reason}});
  return json_text({{"backend", plan.backend},
                    {"world_size", plan.world_size},
                    {"batch_size", plan.batch_size},
                    {"ranks", ranks},
                    {"unused", unused},
                    {"warnings", plan.warnings}},
                   2);
}

}  // namespace gputrain
