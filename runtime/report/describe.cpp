#include "runtime/report/describe.hpp"

#include <fmt/ranges.h>

#include "runtime/base/text_table.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/usability.hpp"

namespace gputrain {
namespace {

std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }

template <class Number>
std::string or_dash(const std::optional<Number>& number) {
  return number ? std::to_string(*number) : "-";
}

std::string link_text(const PcieLink& link) {
  return link.width == 0 ? "-" : fmt::format("{}x{}", link.generation, link.width);
}

std::string describe_users(const Gpu& gpu) {
  std::vector<std::string> users;
  for (const Claimant& claimant : gpu.claimants)
    users.push_back(fmt::format("gputrain[{}] of {}{}", claimant.pid, claimant.user,
                                claimant.is_waiting             ? " (waiting)"
                                : gpu.claim == Claim::exclusive ? " (exclusive)"
                                                                : ""));
  if (gpu.claim != Claim::none && std::ranges::all_of(gpu.claimants, &Claimant::is_waiting))
    users.emplace_back(gpu.claim == Claim::exclusive ? "gputrain (exclusive)" : "gputrain");
  for (const GpuProcess& process : gpu.processes)
    users.push_back(fmt::format("{}[{}]", process.name, process.pid));
  if (users.empty() && find_use(gpu)) return "unknown";
  return or_dash(fmt::format("{}", fmt::join(users, ", ")));
}

Row gpu_row(const Gpu& gpu, const Inventory& inventory) {
  std::vector<int> peers;
  for (const Gpu& other : inventory.gpus) {
    if (have_nvlink(inventory, gpu, other)) peers.push_back(other.index);
  }
  const std::optional<Obstacle> obstacle = find_obstacle(gpu, inventory, Requirements::of_this_build());
  return {std::to_string(gpu.index),
          gpu.cuda_ordinal ? fmt::format("cuda:{}", *gpu.cuda_ordinal) : "-",
          or_dash(gpu.name),
          or_dash(gpu.pci),
          or_dash(short_uuid(gpu)),
          gpu.compute_capability == 0 ? "-" : capability_text(gpu.compute_capability),
          gpu.memory_mib == 0 ? "-" : fmt::format("{}/{}", or_dash(gpu.free_mib), gpu.memory_mib),
          fmt::format("{}/{}", link_text(gpu.pcie), link_text(gpu.best_pcie)),
          or_dash(gpu.numa_node),
          or_dash(fmt::format("{}", fmt::join(peers, ","))),
          gpu.display ? "yes" : "no",
          describe_users(gpu),
          obstacle ? "no: it " + obstacle->reason : "yes"};
}

// Gives the rate of tokens if there is one, and otherwise that of samples.
std::string describe_speed(double samples_per_s, std::optional<double> tokens_per_s) {
  return fmt::format("{:.0f} {}/s", tokens_per_s.value_or(samples_per_s),
                     tokens_per_s ? "tokens" : "samples");
}

}  // namespace

std::string describe(const Inventory& inventory) {
  std::vector<Row> rows{{"GPU", "CUDA", "Name", "PCI", "UUID", "CC", "Free/total MiB", "PCIe now/best",
                         "NUMA", "NVLink", "Display", "Used by", "Usable"}};
  std::vector<std::string> renumbered;
  for (const Gpu& gpu : inventory.gpus) {
    rows.push_back(gpu_row(gpu, inventory));
    if (gpu.cuda_ordinal.value_or(gpu.index) != gpu.index)
      renumbered.push_back(fmt::format("GPU {} is cuda:{}", gpu.index, *gpu.cuda_ordinal));
  }
  std::string text = inventory.gpus.empty() ? (inventory.has_unreachable_gpu ? "no NVIDIA GPU answers\n"
                                                                             : "no NVIDIA GPU was found\n")
                                            : format_table(rows) + "\n";
  if (!renumbered.empty())
    text += fmt::format("CUDA's numbers differ from nvidia-smi's, which --gpus takes: {}\n",
                        listed(renumbered, "and"));
  text += (inventory.visible_devices ? describe_mask(inventory) : "CUDA_VISIBLE_DEVICES is not set") + "\n";
  if (inventory.driver)
    text += fmt::format("driver {} on {}\n", printable(*inventory.driver), printable(inventory.host));
  for (const std::string& note : inventory.notes) text += printable(note) + "\n";
  return text;
}

std::string describe(const Plan& plan) {
  std::vector<Row> rows;
  for (const RankPlan& rank : plan.ranks) {
    Row& row = rows.emplace_back(
        Row{fmt::format("rank {}", rank.rank), rank.gpu ? fmt::format("GPU {}", rank.gpu->index) : "CPU"});
    if (plan.ranks.back().task > 0) row.insert(row.begin() + 1, rank.host);
    if (rank.gpu) row.insert(row.end(), {rank.gpu->name, "pci:" + rank.gpu->pci, short_uuid(*rank.gpu)});
    row.push_back(fmt::format("batch {} of {}", rank.batch, plan.batch_size));
    if (rank.needed_mib)
      row.push_back("needs " + human_bytes(0x1p20 * static_cast<double>(*rank.needed_mib)));
  }
  std::string text = format_table(rows);
  for (const UnusedGpu& gpu : plan.unused)
    text += fmt::format("unused: GPU {} {}{}\n", gpu.index,
                        gpu.host.empty() ? "" : "of " + printable(gpu.host) + " ", gpu.reason);
  for (const std::string& warning : plan.warnings) text += fmt::format("warning: {}\n", warning);
  return text;
}

std::string describe(const Summary& summary) {
  if (summary.folder.empty()) return "stopped before the run began\n";
  if (summary.status == "stopped" && !summary.saved)
    return fmt::format("stopped after {}, with no checkpoint since output.save is false\n",
                       counted(summary.steps, "step"));
  if (summary.status == "stopped") {
    return fmt::format("stopped after {}; continue with --resume --output {}\n",
                       counted(summary.steps, "step"), printable(short_path(summary.folder)));
  }
  std::vector<Row> rows{
      {summary.status == "completed" ? "completed" : "stopped early",
       fmt::format("{} in {}", counted(summary.steps, "step"), human_duration(summary.total_s))},
      {"train loss", fmt::format("{:.4g}", summary.train_loss)}};
  if (summary.val_loss)
    rows.push_back({"val loss", fmt::format("{:.4g} on {} samples", *summary.val_loss, summary.val_samples)});
  if (summary.val_accuracy) rows.push_back({"val accuracy", fmt::format("{:.4f}", *summary.val_accuracy)});
  if (summary.val_perplexity)
    rows.push_back({"val perplexity", fmt::format("{:.2f}", *summary.val_perplexity)});
  for (const auto& [name, value] : summary.val_figures)
    rows.push_back({"val " + name, fmt::format("{:.4g}", value)});
  if (const std::optional<Validation>& best = summary.best; best && summary.saved)
    rows.push_back({"best weights",
                    fmt::format("val loss {:.4g}{} at step {}; eval and predict use these", best->loss,
                                best->accuracy ? fmt::format(" and accuracy {:.4f}", *best->accuracy) : "",
                                best->step)});
  for (const GpuChange& change : summary.gpu_changes)
    rows.push_back({"changed GPUs", fmt::format("to {} after {}, since {}", name_gpus(change.gpus),
                                                counted(change.step, "step"), change.reason)});
  if (summary.step_ms > 0)
    rows.push_back(
        {"speed", fmt::format("{}, {:.3f} ms a step",
                              describe_speed(summary.samples_per_s, summary.tokens_per_s), summary.step_ms)});
  const StepSplit& split = summary.step_split_ms;
  const auto percent = [&](double ms) {
    return 100 * ms / (split.compute + split.data + split.ranks + split.host);
  };
  if (summary.step_ms > 0)
    rows.push_back(
        {"a step is", fmt::format("{:.0f}% compute, {:.0f}% loading data, {:.0f}% waiting for other "
                                  "ranks, {:.0f}% waiting for the host",
                                  percent(split.compute), percent(split.data), percent(split.ranks),
                                  percent(split.host))});
  for (const Finding& finding : summary.diagnosis) rows.push_back({"slow because", finding.explanation});
  if (summary.peak_device_mib)
    rows.push_back({"GPU memory", fmt::format("{} MiB at most", *summary.peak_device_mib)});
  rows.push_back({"run folder", short_path(summary.folder)});
  return format_table(rows);
}

std::string describe(const Validation& validation) {
  std::string text =
      fmt::format("epoch {}  step {}  val_loss {:.4g}", validation.epoch, validation.step, validation.loss);
  if (validation.accuracy) text += fmt::format("  val_accuracy {:.4f}", *validation.accuracy);
  if (validation.perplexity) text += fmt::format("  val_perplexity {:.2f}", *validation.perplexity);
  for (const auto& [name, value] : validation.figures) text += fmt::format("  val_{} {:.4g}", name, value);
  return text + (validation.best ? "  (best)" : "");
}

std::string describe_progress(const Started& run, const Progress& progress) {
  const double seconds_left =
      static_cast<double>(run.total_steps - progress.step) * run.plan.batch_size / progress.samples_per_s;
  return fmt::format("step {}/{}  loss {:.4g}  {}  {} left", progress.step, run.total_steps, progress.loss,
                     describe_speed(progress.samples_per_s, progress.tokens_per_s),
                     human_duration(seconds_left));
}

std::string short_path(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path relative = path.lexically_relative(std::filesystem::current_path(error));
  return (relative.empty() || *relative.begin() == ".." ? path : relative).string();
}

}  // namespace gputrain
