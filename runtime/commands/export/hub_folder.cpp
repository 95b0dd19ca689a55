#include <fmt/format.h>
#include <gputrain/export.hpp>

#include <deque>
#include <regex>

#include "nn/layers/lora.hpp"
#include "runtime/base/temporary_files.hpp"
#include "runtime/base/text.hpp"
#include "runtime/commands/export/export.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/hub/peft_adapter.hpp"
#include "runtime/os/cpu_affinity.hpp"
#include "runtime/run/folder_lock.hpp"
#include "runtime/run/load_weights.hpp"

namespace gputrain {
namespace {

struct HubFolder {
  TextFiles texts;
  std::string weights_name = final_weights_name;
  TensorFileContents weights{.metadata = {{"format", "pt"}}, .threads = usable_cpu_count()};
};

void add_merged_model(const StoredModel& model, const Settings& settings, const Json& language_keys,
                      HubFolder& folder) {
  const MergedModel merged = merge_adapter(model, settings);
  folder.texts.merge(describe_for_hub(model, merged.settings, language_keys));
  const auto weights = std::make_shared<nn::ValueSource>(merged.weights);
  for (const nn::Parameter& parameter : merged.traced.parameters) {
    add_tensor(folder.weights, parameter.name, parameter,
               [weights](const auto&... block) { (*weights)(block...); });
    const std::string counter = parameter.layer_name() + ".num_batches_tracked";
    if (parameter.role == nn::Role::running_mean)
      folder.weights.counters[counter] = model.tensors.read_counter(counter);
  }
}

// Version 5 of transformers renames some layers when it loads them, and PEFT goes by the new names. PEFT
// ignores what its model lacks, so an adapter that has both names loads in either version.
std::set<std::string> names_in_any_version(const std::string& name, const nn::HubFormat& hub) {
  std::set<std::string> names{name};
  for (const auto& [pattern, renamed] : hub.renamed_layers)
    names.insert(std::regex_replace(name, std::regex(pattern), renamed));
  return names;
}

// A language model's targets are listed by the ends of their names, as serving tools expect. In other models
// those ends are shared with layers that have no adapter.
void add_peft_adapter(const StoredModel& model, const Settings& settings, HubFolder& folder) {
  const std::optional<BaseModel> base = base_named_in(model.tensors);
  const std::optional<nn::Lora>& lora = settings.model.lora;
  if (!base || !lora) throw InputError(model.file.string() + " holds no adapter\nleave --adapter out");
  const nn::Parameters all = trace_model(settings, model.layout).parameters;
  check_same_adapter(model.tensors, all, *lora, settings);
  const nn::Parameters parameters = without_base(all);
  Json token_indices;
  for (const nn::TokenRows& own : find_token_rows(all, *lora))
    token_indices[split(own.table.layer_name(), '.').back()] = own.tokens;
  const nn::ValueSource weights = matching_weights(model.tensors, parameters, settings);
  const bool is_language_model = model.layout.has_tokens();
  std::set<std::string> targets;
  if (is_language_model) targets = {lora->targets.begin(), lora->targets.end()};
  std::set<std::string> heads;
  for (const nn::Parameter& parameter : parameters) {
    for (const std::string& name : names_in_any_version(parameter.name, settings.model.hub)) {
      add_tensor(folder.weights, "base_model.model." + name, parameter, weights);
      const std::string layer = name.substr(0, name.rfind(".lora_"));
      if (!is_adapter(parameter))
        heads.insert(parameter.layer_name());
      else if (layer != name && (!is_language_model || lora->targets.empty()))
        targets.insert(is_language_model ? split(layer, '.').back() : layer);
    }
  }
  const std::string source = settings.model.base.value_or(base->source);
  const std::vector<std::string> name =
      names_hub_model(source) ? split(source.substr(3), '@') : std::vector{source};
  folder.weights_name = peft_weights_name;
  if (!base->checksum.empty()) folder.weights.metadata[base_checksum_key] = base->checksum;
  Json config{{"peft_type", "LORA"},
              {"task_type", is_language_model ? Json("CAUSAL_LM") : Json()},
              {"base_model_name_or_path", source.empty() ? Json() : Json(name.front())},
              {"revision", name.size() > 1 ? Json(name.back()) : Json()},
              {"r", lora->rank},
              {"lora_alpha",
               lora->alpha == std::floor(lora->alpha) ? Json(std::lround(lora->alpha)) : Json(lora->alpha)},
              {"lora_dropout", Json::parse(fmt::format("{}", lora->dropout))},
              {"bias", "none"},
              {"fan_in_fan_out", settings.model.hub.transposes_weights},
              {"target_modules", targets},
              {"modules_to_save", heads.empty() ? Json() : Json(heads)},
              {"inference_mode", true}};
  // Older versions of PEFT do not know this key.
  if (!token_indices.is_null()) config["trainable_token_indices"] = token_indices;
  folder.texts["adapter_config.json"] = json_text(config, 2);
}

// While this file is in a folder, what exports write there is left over from one that did not finish.
constexpr const char* unfinished_mark = ".gputrain-export";

// An earlier export's files must all go, or transformers would mix them with the new ones.
constexpr std::array export_files{"model.safetensors",
                                  "model.safetensors.index.json",
                                  "adapter_model.safetensors",
                                  "adapter_config.json",
                                  "config.json",
                                  "generation_config.json",
                                  "preprocessor_config.json",
                                  "tokenizer.json",
                                  "tokenizer_config.json",
                                  "special_tokens_map.json",
                                  "added_tokens.json",
                                  "vocab.json",
                                  "merges.txt",
                                  "tokenizer.model",
                                  "chat_template.jinja",
                                  "additional_chat_templates/tool_use.jinja"};

// Returns the files that a model in the folder may have, with the shards that its index lists.
std::vector<fs::path> files_of_model_in(const fs::path& folder) {
  std::vector<fs::path> files;
  try {
    for (const std::string& shard : shards_in(folder / "model.safetensors.index.json")) {
      if (shard.ends_with(".safetensors")) files.push_back(folder / shard);
    }
  } catch (const InputError&) {
    // Without a sound index, no shard is known to be the model's.
  }
  for (const char* name : export_files) files.push_back(folder / name);
  return files;
}

void check_folder_is_free(const fs::path& folder, const InferenceRequest& request, const OutputGuard& guard) {
  if (!fs::exists(folder)) return;
  const auto is_of_an_export = [](const fs::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return name.starts_with(FolderLock::file_prefix) || name.starts_with(unfinished_mark) ||
           (name.find('@') != std::string::npos && name.ends_with(partial_suffix));
  };
  if (!fs::is_directory(folder) || !(request.overwrite || fs::exists(folder / unfinished_mark) ||
                                     std::all_of(fs::directory_iterator(folder), {}, is_of_an_export)))
    throw InputError(folder.string() +
                     " is there already, and is not an empty folder\nname another, or add --overwrite to "
                     "replace the model in it");
  for (const fs::path& file : files_of_model_in(folder))
    guard.check(file, [](std::string_view /*start*/) { return false; });
}

// An earlier model stays as it is until all new files are on the disk, and a signal waits for the exchange.
// The weights come last, so that a kill within that moment leaves no model made of both.
void write_folder(const fs::path& path, const HubFolder& folder, const std::function<void()>& check_is_free) {
  TentativeFiles created;
  created.create_folder(path);
  const std::unique_ptr<FolderLock> lock = FolderLock::try_lock(path);
  if (!lock)
    throw InputError(path.string() +
                     " is being written by another command\nwait for that, or name another folder");
  check_is_free();
  for (const fs::path& file : fs::directory_iterator(path)) {
    if (is_abandoned(file)) fs::remove(file);
  }
  TentativeFiles written;
  std::deque<StagedFile> files;
  std::vector<std::pair<fs::path, fs::path>> renames;
  const auto stage = [&](const fs::path& name, const std::function<void(const ByteSink&)>& write) {
    const fs::path staged_as = own_staging_name(path / name.filename());
    StagedFile& file = files.emplace_back(staged_as);
    write([&](std::string_view bytes) { file.append(bytes); });
    file.finish();
    renames.emplace_back(written.adopt(fs::path(staged_as) += partial_suffix), path / name);
  };
  for (const auto& text : folder.texts) stage(text.first, [&](const ByteSink& sink) { sink(text.second); });
  stage(folder.weights_name,
        [&](const ByteSink& sink) { write_safetensors(folder.weights, folder.weights_name, sink); });

  const std::lock_guard holds_off_signals(staged_files().mutex);
  append_to_file(path / unfinished_mark, "");
  sync_to_disk(path);
  for (const fs::path& file : files_of_model_in(path)) fs::remove(file);
  for (const auto& [from, to] : renames) {
    fs::create_directories(to.parent_path());
    fs::rename(from, to);
  }
  written.keep();
  created.keep();
  fs::remove(path / unfinished_mark);
  sync_to_disk(path);
}

}  // namespace

void write_hub_folder(const InferenceRequest& request, const fs::path& folder, bool adapter_only,
                      ExportType type) try {
  OutputGuard guard(true);
  const auto check_is_free = [&] { check_folder_is_free(folder, request, guard); };
  check_is_free();
  const StoredModel model = read_model_file(request.run);
  const Settings settings = settings_without_data(model, request.with_flags);
  guard.protect(model);
  guard.protect_paths_in(settings.resolved_yaml);
  HubFolder contents;
  contents.weights.rounds_to_bf16 = type == ExportType::bf16;
  Json language_keys{{"torch_dtype", type == ExportType::bf16 ? "bfloat16" : "float32"},
                     {"bos_token_id", nullptr},
                     {"eos_token_id", nullptr}};
  try {
    if (model.layout.has_tokens()) {
      const TextRule rule = choose_text_rule(settings.data_job({DataUse::predict, model}));
      contents.texts = describe_tokenizer(rule, settings.model.hub, language_keys);
      if (!rule.template_options.empty())
        request.on_note("other programs must give the chat template these options, as training did: " +
                        printable(json_text(rule.template_options)));
    }
  } catch (const InputError&) {
    if (settings.states("data.tokenizer")) throw;
    request.on_note(
        "the folder has no tokenizer, since the weights carry none that gputrain reads; --set "
        "data.tokenizer=SOURCE adds one");
  }
  adapter_only ? add_peft_adapter(model, settings, contents)
               : add_merged_model(model, settings, language_keys, contents);
  write_folder(fs::absolute(folder), contents, check_is_free);
  if (const auto base = base_named_in(model.tensors); adapter_only && base && !is_published(base->source))
    request.on_note(
        "PEFT cannot find this adapter's base by its name, so load the base yourself and pass it in");
} catch (const fs::filesystem_error& error) {
  throw RunError(
      fmt::format("cannot write {}: {}\nname another folder", folder.string(), error.code().message()));
}

void export_hf(const fs::path& model, const fs::path& folder, bool adapter_only, ExportType type) {
  write_hub_folder({model, std::identity(), [](const std::string& /*note*/) {}}, folder, adapter_only, type);
}

}  // namespace gputrain
