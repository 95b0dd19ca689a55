// Implements `gputrain bench --scaling`.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runtime/base/text_table.hpp"
#include "runtime/commands/bench/bench.hpp"
#include "runtime/commands/local_job.hpp"
#include "runtime/devices/local_devices.hpp"
#include "runtime/run/fitted_defaults.hpp"
#include "runtime/run/memory_plan.hpp"

namespace gputrain {

ScalingResults measure_scaling(const Config& config, const std::optional<nn::Link>& emulated,
                               const std::function<void(const std::string&)>& on_note) {
  const Settings stated = read_settings(config);
  const LocalDevices local = select_local_devices(stated, {});
  const Dataset dataset = load_dataset(stated.data_job());
  const Settings settings = fit_defaults(stated, dataset.description);
  const int batch = settings.train.batch_size;
  // The batch is not divided here, so it may be smaller than the number of ranks.
  const Plan whole = make_plan(
      read_settings(Config(config).set("train.batch_size", "1000000").set("devices.shares", "equal")),
      std::array{local.devices});
  for (const std::string& warning : whole.warnings) on_note("warning: " + warning);
  check_model(settings, dataset.description, std::array{batch});

  ScalingResults results{choose_precision(settings.train, whole), batch, emulated};
  const int most = emulated ? emulated->ranks : whole.world_size;
  for (int ranks = 1, last = 0; last < most; last = std::exchange(ranks, std::min(2 * ranks, most))) {
    Plan plan = whole;
    plan.ranks.resize(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      plan.ranks[rank] = whole.ranks[emulated ? 0 : rank];
      plan.ranks[rank].rank = rank;
      plan.ranks[rank].batch = batch;
    }
    const Fitted fitted = fit_to_memory(settings, dataset.description, plan);
    if (!fitted.fits && ranks < most) {
      on_note("the step does not fit on " + counted(ranks, "rank"));
      continue;
    }
    const auto time = [&](const std::optional<Emulation>& emulation) {
      plan.ranks.resize(plan.world_size = emulation ? 1 : ranks);
      const WorkerJob job{.purpose = WorkerJob::time_scaling,
                          .precision = results.precision,
                          .data = dataset.description,
                          .emulation = emulation};
      return run_local_job(plan, local.devices, fitted.settings, job, dataset).front();
    };
    const bool emulates = emulated && ranks > 1;
    on_note(fmt::format("timing {}{}", counted(ranks, "rank"), emulates ? ", emulated" : ""));
    const nn::Link link{ranks, emulated.value_or(nn::Link{}).gb_per_s};
    const WorkerResult result = time(emulates ? std::optional(Emulation{link}) : std::nullopt);
    const TrainSettings& train = fitted.settings.train;
    ScalingRow& row = results.rows.emplace_back(ScalingRow{
        .ranks = ranks,
        .step_ms = result.step_ms,
        .peak_device_mib = result.peak_device_mib,
        .settings =
            describe_savings(train) + (result.exchange == nn::DType::bf16 ? ", exchanged in bf16" : "")});
    // A sharded rank computes less than a single one does.
    const ScalingRow& first = results.rows.front();
    const bool is_like_first = ranks == 1 || (first.ranks == 1 && !train.savings.shard_optimizer);
    const double computing_ms = is_like_first ? first.step_ms : time(Emulation{link, true}).step_ms;
    row.exposed_ms = std::max(0.0, row.step_ms - computing_ms);
    row.efficiency = (first.ranks == 1 ? first.step_ms : computing_ms) / row.step_ms;
  }
  return results;
}

GPUTRAIN_JSON_FIELDS(ScalingRow, ranks, step_ms, exposed_ms, efficiency, peak_device_mib, settings)

std::string to_json(const ScalingResults& results) {
  Json rows = Json::array();
  for (const ScalingRow& row : results.rows)
    rows.emplace_back(row)["emulated"] = results.emulated.has_value();
  Json json{{"precision", results.precision}, {"batch", results.batch}, {"scaling", rows}};
  if (results.emulated) json["emulated_gb_per_s"] = results.emulated->gb_per_s;
  return json_text(json, 2);
}

std::string describe(const ScalingResults& results) {
  std::vector<Row> rows{
      {"ranks", "ms a step", "ms of exchange not hidden", "efficiency", "samples/s", "MiB", "with", ""}};
  for (const ScalingRow& row : results.rows)
    rows.push_back({std::to_string(row.ranks), fmt::format("{:.4g}", row.step_ms),
                    fmt::format("{:.3g}", row.exposed_ms), fmt::format("{:.1f}%", 100 * row.efficiency),
                    fmt::format("{:.0f}", 1000.0 * row.ranks * results.batch / row.step_ms),
                    row.peak_device_mib ? std::to_string(*row.peak_device_mib) : "", row.settings,
                    results.emulated ? "emulated" : ""});
  return fmt::format("a batch of {} on each rank, in {}{}\n{}", results.batch, results.precision,
                     results.emulated ? fmt::format("; emulated on one device, for a link of {:g} GB/s",
                                                    results.emulated->gb_per_s)
                                      : "",
                     format_table(rows));
}

}  // namespace gputrain
