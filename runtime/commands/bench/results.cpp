// Formats the results of `gputrain bench` as JSON and as text.
#include "runtime/base/json.hpp"
#include "runtime/base/text_table.hpp"
#include "runtime/commands/bench/bench.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/limits.hpp"

namespace gputrain {
namespace {

struct MetricLabel {
  const char *key, *title, *unit;
};

constexpr std::array<MetricLabel, 7> metric_labels{{{figure::bf16, "bf16 matrix product", "TFLOP/s"},
                                                    {figure::fp16, "fp16 matrix product", "TFLOP/s"},
                                                    {figure::tf32, "tf32 matrix product", "TFLOP/s"},
                                                    {figure::fp32, "fp32 matrix product", "TFLOP/s"},
                                                    {figure::memory, "memory", "GB/s"},
                                                    {figure::host_transfer, "host to GPU", "GB/s"},
                                                    {figure::all_reduce, "all-reduce", "GB/s"}}};

std::optional<double> find_peak(const RankPlan& rank, const std::string& key) {
  const auto limits = rank.gpu ? limits_of(*rank.gpu) : std::map<std::string, double>{};
  return limits.contains(key) ? std::optional(limits.at(key)) : std::nullopt;
}

double samples_per_s(const StepTiming& step) { return 1000.0 * step.batch / step.step_ms; }

Json step_json(const StepTiming& step) {
  Json json{{"workload", step.workload}, {"precision", step.precision}, {"batch", step.batch}};
  json.update(step.error ? Json{{"error", *step.error}}
                         : Json{{"step_ms", step.step_ms}, {"samples_per_s", samples_per_s(step)}});
  if (step.context && !step.error) json["tokens_per_s"] = samples_per_s(step) * *step.context;
  return json;
}

}  // namespace

std::string to_json(const BenchResults& results) {
  Json ranks = Json::array();
  for (const RankResults& result : results.ranks) {
    Json json{{"rank", result.rank.rank}};
    if (const auto& gpu = result.rank.gpu)
      json.update({{"index", gpu->index}, {"uuid", gpu->uuid}, {"name", gpu->name}});
    for (const auto& [key, measured] : result.hardware)
      json["hardware"][key] = {{"measured", measured}, {"limit", find_peak(result.rank, key)}};
    for (const StepTiming& step : result.steps) json["steps"].push_back(step_json(step));
    ranks.push_back(json);
  }
  return json_text({{"ranks", ranks}}, 2);
}

std::string describe(const BenchResults& results) {
  std::string text;
  for (const RankResults& result : results.ranks) {
    std::vector<Row> rows;
    for (const MetricLabel& metric : metric_labels) {
      if (!result.hardware.contains(metric.key)) continue;
      const double measured = result.hardware.at(metric.key);
      Row& row = rows.emplace_back(Row{"", metric.title, fmt::format("{:.4g} {}", measured, metric.unit)});
      if (const auto limit = find_peak(result.rank, metric.key))
        row.push_back(fmt::format("{:.0f}% of its limit of {:.4g}", 100 * measured / *limit, *limit));
    }
    for (const StepTiming& step : result.steps) {
      const std::string title = fmt::format("{}, batch {}, {}", step.workload, step.batch, step.precision);
      rows.push_back(step.error
                         ? Row{"", title, "failed", split(*step.error, '\n').front()}
                         : Row{"", title, fmt::format("{:.4g} ms a step", step.step_ms),
                               fmt::format("{:.0f} {}/s", samples_per_s(step) * step.context.value_or(1),
                                           step.context ? "tokens" : "samples")});
    }
    text += fmt::format("rank {} on {}\n{}", result.rank.rank,
                        result.rank.gpu ? label(*result.rank.gpu) : "the CPU", format_table(rows));
  }
  return text;
}

}  // namespace gputrain
