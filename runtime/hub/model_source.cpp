#include "runtime/hub/model_source.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <mutex>

#include "runtime/base/text.hpp"
#include "runtime/data/kind.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/peft_adapter.hpp"

namespace gputrain {
namespace {

constexpr const char* shard_index_name = "model.safetensors.index.json";

fs::path fetch_weights(const HubModel& model) {
  if (!model.is_cached(shard_index_name) && (model.has(final_weights_name) || !model.has(shard_index_name)))
    return model.fetch(final_weights_name);
  fs::path index = model.fetch(shard_index_name);
  for (const std::string& shard : shards_in(index)) model.fetch(shard);
  return index;
}

ModelFiles own_files_of(const fs::path& source) {
  if (!names_hub_model(source.string()))
    return {source, [source](const std::string& file) { return FileStamp::of(source / file).size >= 0; },
            [source](const std::string& file) { return source / file; }};
  const HubModel model(source);
  return {split(source.string(), '@').front(), std::bind_front(&HubModel::has, model),
          std::bind_front(&HubModel::fetch, model)};
}

// A folder that has a whole model counts as that, even if an adapter's files lie beside it.
bool holds_peft_adapter(const fs::path& source) {
  const ModelFiles files = own_files_of(source);
  if (names_hub_model(source.string()) && files.has("config.json")) return false;
  return files.has(peft_config_name) && !files.has(final_weights_name) && !files.has(shard_index_name);
}

Json describe(const fs::path& source);

// The file gets the description of a run that trained this adapter.
TensorFile open_peft_adapter(const fs::path& source) try {
  const PeftAdapter adapter(own_files_of(source));
  const fs::path base = pinned(adapter.base());
  Json description = holds_peft_adapter(base) ? Json::object() : describe(base);
  if (description.contains("base") || !description.value("data", Json()).contains("tokens"))
    throw InputError(
        fmt::format("the base of the adapter in {} is no whole language model\nmerge the two with PEFT, and "
                    "name the result",
                    source.string()));
  TensorFile file = adapter.open();
  // A stored model is a name, or a map on one line.
  std::string model = description.at("model");
  model = model.starts_with('{') ? model.substr(1, model.rfind('}') - 1) : "name: " + model;
  description["model"] = fmt::format("{{{}, lora: {}}}", model, json_text(adapter.lora_section(file)));
  description["base"] = {{"source", base.string()}, {"checksum", file.metadata[base_checksum_key]}};
  description["data"]["rules"] = DataRules::current;
  for (const char* key : {"text", "data_properties"}) description.erase(key);
  file.metadata["gputrain"] = json_text(description);
  return file;
} catch (const Json::exception&) {
  throw InputError("the base of the adapter in " + source.string() +
                   " has a damaged description\ncopy it again");
}

// Returns the description of a source's model, without downloading its weights.
Json describe(const fs::path& source) {
  if (names_hub_model(source.string()) && !holds_peft_adapter(source))
    return describe_published_model(files_of(source));
  const TensorFile file = open_unverified(source, true);
  if (!file.metadata.contains("gputrain"))
    throw InputError(fmt::format(
        "{} does not say what model it is\nname the model in model.name, and this file as model.weights",
        source.string()));
  return parse_json(file.metadata.at("gputrain")).value_or(Json());
}

Node* child_of(Node& map, const std::string& key) { return const_cast<Node*>(map.stated(key)); }

void pin(Node* source) {
  if (source != nullptr) source->text = pinned(source->text);
}

// NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth
void add_defaults(Node& map, const Node& defaults) {
  if (map.kind != Node::map || defaults.kind != Node::map) return;
  for (const Node& child : defaults.children) {
    if (Node* stated = child_of(map, child.key)) {
      add_defaults(*stated, child);
    } else {
      std::erase_if(map.children, [&](const Node& empty) { return empty.key == child.key; });
      map.children.push_back(child);
    }
  }
}

// Returns every kind that has the section's format, since it is not yet known whether it has tokens.
std::vector<std::pair<const DataKind*, FormatKeys>> kinds_for(const Node* section) {
  const Node* stated = section != nullptr ? section->stated("format") : nullptr;
  const std::string format = stated != nullptr ? lowercase(stated->text) : "";
  std::vector<std::pair<const DataKind*, FormatKeys>> kinds;
  for (const auto& [name, kind] : kind_table()) {
    if (kind.formats.contains(format)) kinds.emplace_back(&kind, kind.formats.at(format));
  }
  return kinds;
}

// A downloaded file may say only what the model is, and never which other files to read or which code to run.
bool is_part_of_architecture(const Node& child) {
  return child.key == "name" || child.key == "options" || child.key == "layers" || child.key == "lora" ||
         child.key == "requires";
}

// A run outlives the model that it began from. Its own checkpoints then say what that model was.
fs::path source_or_checkpoint(const fs::path& source, const Value& output_dir) {
  std::error_code absent;
  if (!output_dir || names_hub_model(source.string()) || fs::exists(source, absent)) return source;
  fs::path latest;
  for (const fs::path& file : fs::directory_iterator(output_dir.path() / "checkpoints", absent)) {
    if (file.extension() == ".safetensors") latest = std::max(latest, file);
  }
  return latest.empty() ? source : latest;
}

void add_defaults_from(const fs::path& source, const Json& description, const std::string& origin,
                       Node& model, Node* data) try {
  const auto parse = [&](const std::string& yaml) { return parse_yaml(yaml, {origin, {}, false}); };
  Node network = parse(description.at("model"));
  network.expand_name();
  std::erase_if(network.children, std::not_fn(is_part_of_architecture));
  if (child_of(model, "name") == nullptr && child_of(model, "layers") == nullptr)
    add_defaults(model, network);
  add_defaults(model, parse(json_text({{"weights", source.string()}})));

  for (const auto& [kind, keys] : kinds_for(data)) {
    if (kind->defaults_from != nullptr)
      add_defaults(*data, parse(json_text(kind->defaults_from(description, model, *data))));
  }
} catch (const Json::exception&) {
  throw InputError(source.string() + " has a damaged description\ncopy it again");
}

}  // namespace

std::optional<fs::path> run_folder_of(const fs::path& file) {
  std::error_code absent;
  fs::path folder = fs::weakly_canonical(fs::absolute(file, absent), absent).parent_path();
  if (const fs::path name = folder.filename();
      name == "checkpoints" || name == "logs" || name == "tensorboard")
    folder = folder.parent_path();
  return fs::exists(folder / "plan.json", absent) ? std::optional(folder) : std::nullopt;
}

std::optional<std::string> note_on_unused_adapter(const fs::path& source) {
  if (FileStamp::of(source / peft_config_name).size < 0 || holds_peft_adapter(source)) return std::nullopt;
  return fmt::format(
      "{} holds a whole model, so the adapter beside it is not used; to use that, move its files to a folder "
      "of their own",
      printable(source.string()));
}

bool is_published(const fs::path& source) {
  std::error_code absent;
  return names_hub_model(source.string()) || fs::exists(source / "config.json", absent) ||
         fs::exists(source / peft_config_name, absent);
}

fs::path pinned(const fs::path& source) {
  return names_hub_model(source.string()) ? fs::path(HubModel(source).pinned_name()) : source;
}

// An adapter's folder has its base's files, except that a tokenizer of its own replaces the base's as a
// whole.
ModelFiles files_of(const fs::path& source) {
  ModelFiles own = own_files_of(source);
  if (!holds_peft_adapter(source)) return own;
  const ModelFiles base = own_files_of(PeftAdapter(own).base());
  const auto is_own = [own](const std::string& file) {
    return own.has(file) ||
           (own.has("tokenizer.json") && file != "config.json" && file != "generation_config.json");
  };
  return {own.name, [=](const std::string& file) { return (is_own(file) ? own : base).has(file); },
          [=](const std::string& file) { return (is_own(file) ? own : base).locate(file); }};
}

fs::path weights_of(const fs::path& source) try {
  if (holds_peft_adapter(source)) return own_files_of(source).locate(peft_weights_name);
  if (names_hub_model(source.string())) return fetch_weights(HubModel(source));
  if (!fs::is_directory(source)) return source;
  for (const char* name : {best_weights_name, final_weights_name, shard_index_name}) {
    if (fs::exists(source / name)) return source / name;
  }
  const char* remedy = fs::exists(source / "checkpoints")
                           ? "unless that run has output.save: false, finish it with --resume, "
                             "or name a file in its checkpoints/"
                       : is_published(source) ? "load it in its own library, and save it again as safetensors"
                                              : "name a run's folder, a weights file or a checkpoint";
  throw InputError(fmt::format("{} has neither {} nor {}\n{}", source.string(), best_weights_name,
                               final_weights_name, remedy));
} catch (const fs::filesystem_error& error) {
  fail_to_read(error);
}

TensorFile open_unverified(const fs::path& source, bool needs_description) {
  const fs::path exact = pinned(source);
  if (holds_peft_adapter(exact)) return open_peft_adapter(exact);
  // An unknown architecture is refused before its weights are fetched.
  if (needs_description && names_hub_model(exact.string())) describe_published_model(files_of(exact));
  TensorFile file = open_safetensors(weights_of(exact));
  if (!file.metadata.contains("gputrain") && is_published(exact))
    file.metadata["gputrain"] = json_text(describe_published_model(files_of(exact), !needs_description));
  return file;
}

TensorFile open_weights(const fs::path& source, bool needs_description) {
  TensorFile file = open_unverified(source, needs_description);
  if (!has_own_checksum(file)) return file;
  // A command opens its weights several times, so intact files are remembered.
  static std::mutex mutex;
  static std::set<std::pair<fs::path, std::int64_t>> verified;
  const std::pair identity(fs::absolute(file.input->path()),
                           FileStamp::of(file.input->descriptor()).digest());
  const std::lock_guard lock(mutex);
  if (!verified.contains(identity) && !matches_its_checksum(*file.input))
    throw InputError(file.input->path().string() +
                     " is damaged: its checksum does not match\ncopy it again; a run's --resume writes its "
                     "weights again from its checkpoint");
  verified.insert(identity);
  return file;
}

Node resolve_model_source(Node config) {
  Node* data = child_of(config, "data");
  for (const auto& [kind, keys] : kinds_for(data)) {
    for (const std::string& key : keys.models) pin(child_of(*data, key));
  }
  Node* model = child_of(config, "model");
  if (model == nullptr) return config;
  if (names_hub_model(model->text)) model->expand_name();
  if (Node* name = child_of(*model, "name");
      name != nullptr && names_hub_model(name->text) && child_of(*model, "from") == nullptr) {
    std::erase_if(model->children, [](const Node& child) { return child.key == "from"; });
    child_of(*model, "name")->key = "from";
  }
  pin(child_of(*model, "weights"));
  if (child_of(*model, "from") == nullptr) return config;
  Resolved unused;
  const Value root(config, unused);
  const Value from = root["model"]["from"];
  const fs::path source = pinned(read_source_name(from));
  add_defaults_from(source, describe(source_or_checkpoint(source, root["output"]["dir"])), from.origin(),
                    *model, data);
  return config;
}

void check_only_describes_a_model(const std::string& yaml, const fs::path& file) {
  const Node network = parse_yaml(yaml, {file.string(), {}, false});
  if (network.kind == Node::scalar && !names_hub_model(network.text)) return;
  if (network.kind != Node::map || !std::ranges::all_of(network.children, is_part_of_architecture))
    throw InputError(file.string() +
                     " has a description that names other files, which gputrain never writes\nget the "
                     "weights from a source that you trust");
}

fs::path read_source_name(const Value& value) {
  return value.is(Node::scalar) && names_hub_model(value.text()) ? fs::path(value.text()) : value.path();
}

}  // namespace gputrain
