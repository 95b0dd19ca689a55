#include "runtime/commands/sweep/compare.hpp"

#include <fmt/format.h>

#include <set>

#include "runtime/data/data_properties.hpp"
#include "runtime/plugins/plugins.hpp"
#include "runtime/run/checkpoint.hpp"
#include "runtime/run/metrics_file.hpp"
#include "runtime/run/monitor.hpp"
#include "runtime/run/run_folder.hpp"
#include "runtime/run/weights_file.hpp"

namespace gputrain {
namespace {

Json json_of(const Node& node) {
  if (node.kind == Node::null) return {};
  if (node.kind == Node::scalar) {
    Json value = parse_json(node.text).value_or(Json());
    if (!node.quoted && (value.is_number() || value.is_boolean())) return value;
    return node.text;
  }
  Json json = node.kind == Node::list ? Json::array() : Json::object();
  for (const Node& child : node.children)
    (node.kind == Node::list ? json[json.size()] : json[child.key]) = json_of(child);
  return json;
}

void add_settings(const Node& map, const std::string& prefix, Properties& settings) {
  for (const Node& child : map.children) {
    if (child.kind == Node::map)
      add_settings(child, prefix + child.key + ".", settings);
    else if (child.kind != Node::null)
      settings[prefix + child.key] = json_text(json_of(child));
  }
}

// Reading the config again adds the defaults of keys that are newer than the run. One that needs a plugin
// cannot be read, and is taken as it is.
std::string stored_config(const fs::path& file) try {
  return read_settings(with_plugins(Config::load(file), {})).resolved_yaml;
} catch (const InputError&) {
  return read_file(file, "the run's config", max_yaml_bytes);
}

// Keeps the entries whose names start with one of the prefixes.
Properties only(Properties properties, const std::vector<std::string>& prefixes) {
  std::erase_if(properties, [&](const auto& entry) {
    return std::ranges::none_of(prefixes,
                                [&](const auto& prefix) { return entry.first.starts_with(prefix); });
  });
  return properties;
}

// Returns why a run cannot be compared with the reference, or "" if it can. The data is compared by the
// checksums in the checkpoints, or without those by the configs.
std::string mark_of(const RunRecord& record, const RunRecord& reference) {
  const auto differ = [&](const std::vector<std::string>& keys) {
    return only(record.run.settings, keys) != only(reference.run.settings, keys);
  };
  if (record.run.monitor != reference.run.monitor) return "other figure";
  if (record.run.monitor == "val_loss" &&
      differ({"train.loss", "train.label_smoothing", "train.class_weights", "train.pos_weight",
              "data.normalize_targets"}))
    return "other loss";
  const std::vector<std::string> contents{data_key::val_samples, data_key::val_inputs_checksum,
                                          data_key::val_targets_checksum, data_key::image_list_checksum};
  const bool has_other_data =
      record.data.empty() || reference.data.empty()
          ? differ({"data.format", "data.path", "data.masks", "data.train", "data.val", "data.target",
                    "data.split_", "data.samples", "data.shape", "data.context", "data.tokenizer"})
          : only(record.data, contents) != only(reference.data, contents);
  // The list of pictures says nothing of what their masks hold, nor always of which are held out.
  const bool uses_pictures_otherwise =
      record.data.contains(data_key::image_list_checksum) && differ({"data.masks", "data.split_seed"});
  return has_other_data || uses_pictures_otherwise || differ({"data.ignore_label"}) ? "other data" : "";
}

// Returns the run that the most others can be compared with. It tries one run of each kind.
const RunRecord& find_reference(const std::vector<RunRecord>& records) {
  std::vector<std::pair<const RunRecord*, int>> kinds;
  for (const RunRecord& record : records) {
    if (!record.run.best) continue;
    const auto kind =
        std::ranges::find_if(kinds, [&](auto& each) { return mark_of(record, *each.first).empty(); });
    ++(kind == kinds.end() ? kinds.emplace_back(&record, 0) : *kind).second;
  }
  if (kinds.empty()) return records.front();
  return *std::ranges::max_element(kinds, {}, [](const auto& kind) { return kind.second; })->first;
}

// The weights have the deviations by which the targets were divided. Without them, the config has to do.
std::string units_of_loss(const fs::path& folder, const Properties& settings) {
  const std::string loss = json_text(only(settings, {"train.loss"}));
  try {
    return loss + json_text(stored_preprocessing(open_safetensors(folder / best_weights_name))
                                .value_or(Preprocessing{})
                                .targets.std);
  } catch (const InputError&) {
    return loss + json_text(only(settings, {"data.", "model.weights"}));
  }
}

// A loss in other units says nothing about which model is better, but the error in the targets' own units
// does.
void compare_quantities_in_own_units(std::vector<RunRecord>& records) {
  std::set<std::string> units;
  for (const RunRecord& record : records) {
    if (record.mae_at_best) units.insert(record.units);
  }
  for (RunRecord& record : records) {
    if (units.size() < 2 || !record.mae_at_best) continue;
    record.run.monitor = "val_mae";
    record.run.best = record.mae_at_best;
  }
}

void keep_differing_settings(std::vector<ComparedRun>& runs) {
  std::set<std::string> keys;
  for (const ComparedRun& run : runs) {
    for (const auto& setting : run.settings) keys.insert(setting.first);
  }
  for (const std::string& key : keys) {
    std::set<std::string> values;
    for (ComparedRun& run : runs) values.insert(run.settings.try_emplace(key, "null").first->second);
    if (values.size() > 1) continue;
    for (ComparedRun& run : runs) run.settings.erase(key);
  }
}

}  // namespace

bool holds_a_run(const fs::path& folder) {
  std::error_code absent;
  return !folder.empty() && fs::exists(folder / "plan.json", absent) &&
         fs::exists(folder / "config.yaml", absent);
}

RunRecord record_of_config(const std::string& resolved_yaml) {
  Properties settings;
  add_settings(parse_yaml(resolved_yaml, {"config.yaml"}), "", settings);
  const auto monitor = settings.find("train.monitor");
  const Json name = monitor == settings.end() ? Json() : Json::parse(monitor->second);
  return {{.status = "not_started",
           .settings = without(settings, {"devices.gpus", "devices.exclude", "devices.pools.", "output.dir"}),
           .monitor = name.is_string() ? name.get<std::string>() : "val_loss"}};
}

RunRecord record_of_folder(const fs::path& folder) try {
  RunRecord record = record_of_config(stored_config(folder / "config.yaml"));
  ComparedRun& run = record.run;
  run.folder = folder;
  const Json summary = parse_json(RunFolder::stored_summary_text(folder)).value_or(Json());
  run.status = optional_at<std::string>(summary, "status").value_or("unfinished");
  run.error = optional_at<std::string>(summary, "error").value_or("");
  Metrics metrics = read_metrics(folder);
  for (const auto& [step, value] : metrics[run.monitor]) {
    if (run.best && (value < *run.best) != is_better_lower(run.monitor)) continue;
    run.best = value;
    const Series& errors = metrics["val_mae"];
    const auto error = std::ranges::find(errors, step, &Series::value_type::first);
    if (run.monitor == "val_loss" && error != errors.end()) record.mae_at_best = error->second;
  }
  if (record.mae_at_best) record.units = units_of_loss(folder, run.settings);
  if (const auto checkpoints = RunFolder::checkpoints(folder); !checkpoints.empty())
    record.data = peek_data_properties(checkpoints.rbegin()->second);
  return record;
} catch (const std::exception& error) {
  throw InputError(fmt::format("cannot read the run in {}\n{}", folder.string(), error.what()));
}

Comparison rank_runs(std::vector<RunRecord> records) {
  compare_quantities_in_own_units(records);
  const RunRecord& reference = find_reference(records);
  Comparison comparison;
  for (const RunRecord& record : records) {
    comparison.runs.push_back(record.run);
    if (record.run.best) comparison.runs.back().mark = mark_of(record, reference);
  }
  std::ranges::stable_sort(comparison.runs, {}, [&](const ComparedRun& run) {
    const double best = run.best.value_or(0);
    return std::tuple(!run.best, run.status == "failed", run.monitor != reference.run.monitor,
                      std::string_view(run.monitor), is_better_lower(run.monitor) ? best : -best);
  });
  keep_differing_settings(comparison.runs);
  return comparison;
}

Comparison compare(const std::vector<fs::path>& folders) {
  if (folders.empty()) throw InputError("no run was given\nname run folders, or a sweep's folder");
  std::set<fs::path> seen;
  std::vector<RunRecord> records;
  for (const fs::path& folder : folders) {
    std::set<fs::path> runs;
    if (holds_a_run(folder)) runs.insert(folder);
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
      if (holds_a_run(entry)) runs.insert(entry);
    }
    if (runs.empty())
      throw InputError(
          fmt::format("{} holds no run\nname run folders, or a sweep's folder", folder.string()));
    for (const fs::path& run : runs) {
      if (const fs::path path = fs::canonical(run); seen.insert(path).second)
        records.push_back(record_of_folder(path));
    }
  }
  return rank_runs(records);
}

}  // namespace gputrain
