#include "runtime/devices/select.hpp"

#include <fmt/ranges.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <functional>
#include <set>
#include <span>

#include "runtime/data/transformed.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/selector.hpp"

namespace gputrain {
namespace {

using Gpus = std::vector<const Gpu*>;

// Formats the GPUs as a value for --gpus.
std::string format_gpu_list(const Gpus& gpus) {
  std::vector<std::string> names;
  for (const Gpu* gpu : gpus)
    names.push_back(is_mig_slice(*gpu) ? short_uuid(*gpu) : std::to_string(gpu->index));
  return fmt::format("{}", fmt::join(names, ","));
}

// Orders the GPUs greedily, each followed by the nearest remaining one: by NVLink first, then by NUMA node.
// Ties go to the GPU with the fewest NVLinks to remaining GPUs, so that a chain of links is entered at its
// end and not in its middle.
void order_by_topology(std::vector<Gpu>& gpus, const Inventory& inventory) {
  std::ranges::stable_sort(gpus, {}, [](const Gpu& gpu) { return std::pair(gpu.numa_node, gpu.pci); });
  for (auto next = gpus.begin(); next != gpus.end(); ++next) {
    const bool is_first = next == gpus.begin();
    const Gpu& previous = is_first ? *next : next[-1];
    const auto closest = std::ranges::min_element(next, gpus.end(), {}, [&](const Gpu& gpu) {
      const auto remaining_links = std::count_if(
          next, gpus.end(), [&](const Gpu& other) { return have_nvlink(inventory, gpu, other); });
      return std::tuple(is_first || !have_nvlink(inventory, previous, gpu),
                        gpu.numa_node != previous.numa_node, remaining_links);
    });
    std::rotate(next, closest, closest + 1);
  }
}

// Orders the GPUs as devices.order asks. A GPU's position becomes its rank.
void sort_into_rank_order(std::vector<Gpu>& gpus, DeviceSettings::Order order, const Inventory& inventory) {
  if (order == DeviceSettings::pci) std::ranges::stable_sort(gpus, {}, &Gpu::pci);
  if (order == DeviceSettings::speed) std::ranges::stable_sort(gpus, std::greater{}, nominal_speed);
  if (order == DeviceSettings::topology) order_by_topology(gpus, inventory);
}

// The best GPUs sort first: those without a display, then faster ones, then those with more memory.
auto merit(const Gpu* gpu) { return std::tuple(gpu->display, -nominal_speed(*gpu), -gpu->memory_mib); }

// Returns the first `count` of the sorted GPUs, with those of equal merit exchanged so that the most pairs
// share an NVLink, and then a NUMA node. The choice grows greedily from each GPU that could come first.
Gpus take_best_joined(const Gpus& sorted, std::size_t count, const Inventory& inventory) {
  const auto closeness = [&](const Gpu* gpu, std::span<const Gpu* const> others) {
    std::int64_t sum = 0;
    for (const Gpu* other : others)
      sum +=
          (have_nvlink(inventory, *gpu, *other) ? 1 << 20 : 0) + (gpu->numa_node == other->numa_node ? 1 : 0);
    return sum;
  };
  std::pair<std::int64_t, Gpus> best{-1, {}};
  for (int seed = 0; seed < std::ssize(sorted) && merit(sorted[seed]) == merit(sorted.front()); ++seed) {
    Gpus gpus = sorted;
    std::rotate(gpus.begin(), gpus.begin() + seed, gpus.begin() + seed + 1);
    std::int64_t total = 0;
    for (std::size_t taken = 1; taken < count; ++taken) {
      const auto chosen = std::span(gpus).first(taken);
      const auto rest = std::span(gpus).subspan(taken);
      const auto next = std::ranges::min_element(
          rest, {}, [&](const Gpu* gpu) { return std::pair(merit(gpu), -closeness(gpu, chosen)); });
      total += closeness(*next, chosen);
      std::rotate(rest.begin(), next, next + 1);
    }
    gpus.resize(count);
    if (total > best.first) best = {total, gpus};
  }
  return best.second;
}

// Resolves selectors against an inventory, and explains in its errors why a GPU cannot be used.
class GpuChooser {
 public:
  GpuChooser(const DeviceSettings& settings, const Inventory& inventory, const Requirements& requirements)
      : settings_(settings), inventory_(inventory), requirements_(requirements) {}

  Selection run(const std::vector<Selector>& wanted, const std::vector<Selector>& excluded) {
    for (const Selector& selector : excluded) exclude(selector);
    const bool is_automatic = std::ranges::find(wanted, Selector::automatic, &Selector::kind) != wanted.end();
    if (is_automatic && wanted.size() > 1)
      throw InputError("`auto` cannot be listed with other GPUs\nuse it alone; --exclude narrows its choice");
    const Gpus chosen = is_automatic ? choose_best_idle(wanted.front()) : choose_listed(wanted);
    if (chosen.empty()) throw_unavailable("the selection leaves no GPU to train on", describe_all_gpus());
    if (chosen.size() > 1 && !settings_.is_pool &&
        std::ranges::any_of(chosen, [](const Gpu* gpu) { return is_mig_slice(*gpu); })) {
      throw DeviceError(
          fmt::format("a MIG slice can only train alone, since NCCL does not join slices\ntry --gpus {}",
                      format_gpu_list({chosen.front()})));
    }
    for (const Gpu& gpu : inventory_.gpus) {
      if (std::ranges::find(chosen, &gpu) == chosen.end())
        result_.unused.push_back({gpu.index, why_unused(gpu, is_automatic)});
    }
    for (const Gpu* gpu : chosen) result_.gpus.push_back(*gpu);
    sort_into_rank_order(result_.gpus, settings_.order, inventory_);
    result_.is_automatic = is_automatic;
    if (is_automatic) result_.fewest = wanted.front().number;
    return std::move(result_);
  }

 private:
  template <class Predicate>
  Gpus filter(Predicate keep) const {
    Gpus gpus;
    for (const Gpu& gpu : inventory_.gpus) {
      if (keep(gpu)) gpus.push_back(&gpu);
    }
    return gpus;
  }

  std::optional<Obstacle> unusable_reason(const Gpu& gpu) const {
    return find_obstacle(gpu, inventory_, requirements_);
  }
  bool is_candidate(const Gpu& gpu) const {
    return !unusable_reason(gpu) && !excluded_.contains(&gpu) && gpu.memory_mib >= settings_.min_memory_mib;
  }
  bool is_idle(const Gpu& gpu) const { return is_candidate(gpu) && !find_use(gpu); }
  bool is_busy_and_unshareable(const Gpu& gpu) const {
    return gpu.claim == Claim::exclusive || ((settings_.exclusive || settings_.wait_s) && find_use(gpu));
  }

  Gpus find_matches(const Selector& selector) const {
    Gpus gpus = filter([&](const Gpu& gpu) { return selector.matches(gpu); });
    if (gpus.size() > 1 && !selector.is_group()) {
      std::string choices;
      for (const Gpu* gpu : gpus)
        choices +=
            fmt::format("\n{} is {} at pci:{}", label(*gpu), printable(gpu->uuid), printable(gpu->pci));
      throw InputError(
          fmt::format("'{}' fits {} GPUs{}\nname one of them in full", selector.text, gpus.size(), choices));
    }
    return gpus;
  }

  [[noreturn]] void throw_no_match(const Selector& selector) const {
    const std::string asked = selector.kind == Selector::index
                                  ? fmt::format("there is no GPU {}", selector.number)
                                  : fmt::format("no GPU here is '{}'", selector.text);
    throw_unavailable(selector.kind == Selector::all ? "there is no GPU here" : asked, describe_all_gpus());
  }

  // An excluded name or UUID that matches nothing is only a warning, since one config may serve different
  // machines. An index that matches nothing is probably a typo, and is an error.
  void exclude(const Selector& selector) {
    if (selector.kind == Selector::automatic)
      throw InputError("`auto` cannot be excluded\nname the GPUs to keep off");
    const Gpus gpus = find_matches(selector);
    if (gpus.empty() && (selector.kind == Selector::index || selector.kind == Selector::cuda_ordinal))
      throw_no_match(selector);
    if (gpus.empty())
      result_.warnings.push_back(fmt::format("the exclusion '{}' fits no GPU here", selector.text));
    excluded_.insert(gpus.begin(), gpus.end());
  }

  // Resolves selectors other than `auto`, and throws if a GPU is repeated, unusable, or busy and not to be
  // shared.
  Gpus choose_listed(const std::vector<Selector>& selectors) const {
    Gpus gpus;
    std::map<const Gpu*, const Selector*> named_by;
    for (const Selector& selector : selectors) {
      for (const Gpu* gpu : find_allowed_matches(selector)) {
        if (!named_by.try_emplace(gpu, &selector).second) {
          throw InputError(
              fmt::format("{} is listed twice, as '{}' and as '{}'\nlist it once; devices.ranks_per_gpu puts "
                          "several ranks on one GPU",
                          label(*gpu), named_by[gpu]->text, selector.text));
        }
        if (!excluded_.contains(gpu)) gpus.push_back(gpu);
      }
    }
    for (const Gpu* gpu : gpus) {
      if (const auto found = unusable_reason(*gpu))
        throw_unavailable(label(*gpu) + " " + found->reason, found->detail);
    }
    for (const Gpu* gpu : gpus) {
      if (!is_busy_and_unshareable(*gpu)) continue;
      throw_unavailable(label(*gpu) + " is " + *find_use(*gpu),
                        settings_.exclusive ? "devices.exclusive refuses to share it" : "", gpus);
    }
    return gpus;
  }

  // Returns a selector's matches, without the GPUs that `all` and `name:` skip silently.
  Gpus find_allowed_matches(const Selector& selector) const {
    Gpus gpus = find_matches(selector);
    if (gpus.empty()) throw_no_match(selector);
    if (selector.kind == Selector::all)
      std::erase_if(gpus, [&](const Gpu* gpu) { return unusable_reason(*gpu).has_value(); });
    // If every match is hidden by CUDA_VISIBLE_DEVICES, the matches are kept so that the error can say so.
    const auto is_hidden = [](const Gpu* gpu) { return !gpu->cuda_ordinal; };
    if (selector.kind == Selector::name && !std::ranges::all_of(gpus, is_hidden))
      std::erase_if(gpus, is_hidden);
    return gpus;
  }

  // Resolves `auto`.
  Gpus choose_best_idle(const Selector& selector) const {
    Gpus idle = filter([&](const Gpu& gpu) { return is_idle(gpu); });
    if (std::ssize(idle) < selector.number) {
      Gpus shareable = filter([&](const Gpu& gpu) {
        return is_candidate(gpu) && find_use(gpu) && !is_busy_and_unshareable(gpu);
      });
      std::ranges::stable_sort(shareable, std::greater{}, &Gpu::free_mib);
      const Gpus candidates = filter([&](const Gpu& gpu) { return is_candidate(gpu); });
      const std::string how_to_share =
          shareable.empty()
              ? ""
              : fmt::format("\nto share a GPU, name it: --gpus {} --set devices.memory_limit=40%",
                            format_gpu_list({shareable.front()}));
      throw_unavailable(fmt::format("'{}' needs {}, and found {}", selector.text,
                                    counted(selector.number, "idle GPU"), idle.size()),
                        describe_all_gpus() + how_to_share,
                        std::ssize(candidates) < selector.number ? Gpus{} : candidates);
    }
    std::ranges::stable_sort(idle, {}, merit);
    return take_best_joined(
        idle, std::min<std::size_t>(idle.size(), can_join(idle) ? selector.most : selector.number),
        inventory_);
  }

  // NCCL joins no MIG slices, and may refuse to start while any GPU of the machine is lost.
  bool can_join(const Gpus& gpus) const {
    return settings_.is_pool ||
           (std::ranges::none_of(inventory_.gpus, is_lost) &&
            std::ranges::none_of(gpus, [](const Gpu* gpu) { return is_mig_slice(*gpu); }));
  }

  std::string why_unused(const Gpu& gpu, bool is_automatic) const {
    if (excluded_.contains(&gpu)) return "is excluded";
    if (const auto found = unusable_reason(gpu)) return found->reason;
    if (!is_automatic) return "is not listed";
    if (gpu.memory_mib < settings_.min_memory_mib) return "has too little memory for the step";
    if (const auto use = find_use(gpu)) return "is " + *use;
    return gpu.display ? "drives a display" : "is not needed";
  }

  // Returns a line on the state of each GPU, for error messages.
  std::string describe_all_gpus() const {
    std::vector<std::string> lines;
    for (const Gpu& gpu : inventory_.gpus)
      lines.push_back(label(gpu) + " " + (is_idle(gpu) ? "is idle" : why_unused(gpu, true)));
    if (inventory_.visible_devices) lines.push_back(describe_mask(inventory_));
    for (const std::string& note : inventory_.notes) lines.push_back(printable(note));
    return fmt::format("{}", fmt::join(lines, "\n"));
  }

  // Throws a DeviceError that ends by suggesting the idle GPUs, or the CPU if there are none. `awaited` are
  // the GPUs for which waiting would help.
  [[noreturn]] void throw_unavailable(const std::string& problem, const std::string& detail,
                                      const Gpus& awaited = {}) const {
    Gpus idle = filter([&](const Gpu& gpu) { return is_idle(gpu); });
    if (!std::ranges::all_of(idle, &Gpu::display)) std::erase_if(idle, std::mem_fn(&Gpu::display));
    if (idle.size() > 1 && !can_join(idle)) idle.resize(1);
    const std::string message =
        fmt::format("{}\n{}{}{}{}", problem, detail, detail.empty() ? "" : "\n",
                    awaited.empty() || settings_.wait_s ? "" : "--wait queues for the GPUs\n",
                    idle.empty() ? "--cpu 1 trains without a GPU" : "try --gpus " + format_gpu_list(idle));
    if (awaited.empty()) throw DeviceError(message);
    throw GpusBusy(message, transformed(awaited, &Gpu::uuid));
  }

  const DeviceSettings& settings_;
  const Inventory& inventory_;
  const Requirements& requirements_;
  std::set<const Gpu*> excluded_;
  Selection result_;
};

// Checks that the Slurm job has GPUs, and that they can be identified. Without cgroups a job also sees other
// jobs' GPUs, and only CUDA_VISIBLE_DEVICES says which are its own.
void check_slurm_allocation(const Inventory& inventory, const SlurmAllocation& allocation) {
  const auto visible =
      std::ranges::count_if(inventory.gpus, [](const Gpu& gpu) { return gpu.cuda_ordinal.has_value(); });
  if (!allocation.slurm_granted_gpus && !(inventory.visible_devices && visible > 0)) {
    throw DeviceError(std::string("this Slurm job was given no GPU\nask for one with --gres=gpu:1, or train "
                                  "on the CPU with --cpu 1") +
                      (allocation.is_outside_allocation
                           ? "\nif it has some, this shell is not on their node: start gputrain with srun"
                           : ""));
  }
  if (!inventory.visible_devices && allocation.slurm_gpu_count && visible > *allocation.slurm_gpu_count) {
    throw DeviceError(
        fmt::format("Slurm granted {} of the {} GPUs here, and did not say which\nleave out --gpu-bind=none, "
                    "and do not unset CUDA_VISIBLE_DEVICES",
                    *allocation.slurm_gpu_count, visible));
  }
}

}  // namespace

Selection select_gpus(const DeviceSettings& settings, const Inventory& inventory,
                      const SlurmAllocation& allocation, const Requirements& requirements) {
  const bool were_gpus_assigned = allocation.in_slurm_job || inventory.visible_devices;
  const std::vector<Selector> wanted =
      parse_selectors(settings.gpus.value_or(Selectors{were_gpus_assigned ? "all" : "auto"}), settings.pools);
  const std::vector<Selector> excluded = parse_selectors(settings.exclude, settings.pools);

  if (allocation.in_slurm_job) check_slurm_allocation(inventory, allocation);
  if (inventory.has_unreachable_gpu) {
    throw DeviceError(fmt::format(
        "this machine has an NVIDIA GPU or its driver, but they do not answer\n{}\n"
        "check the driver with `nvidia-smi`; after an update it needs a restart. --cpu 1 trains without it",
        printable(inventory.notes.empty() ? "no cause is known" : inventory.notes.front())));
  }
  if (!settings.gpus && !were_gpus_assigned && inventory.gpus.empty())
    return {.warnings = {"no NVIDIA GPU was found, so this run uses the CPU"}};
  return GpuChooser(settings, inventory, requirements).run(wanted, excluded);
}

}  // namespace gputrain
