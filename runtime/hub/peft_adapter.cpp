#include "runtime/hub/peft_adapter.hpp"

#include <fmt/ranges.h>
#include <gputrain/errors.hpp>

#include <regex>

#include "nn/layers/lora.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {
namespace {

// PEFT takes a relative path from the working folder. The adapter's folder and its parent are tried too,
// since the command is often given elsewhere.
fs::path locate_base(const Json& config, const ModelFiles& files) {
  const std::string name = optional_at<std::string>(config, "base_model_name_or_path").value_or("");
  const bool may_be_local =
      !name.empty() && !names_hub_model(files.name);  // A download never names a local file.
  const fs::path folder = fs::absolute(files.name) / "";
  for (const fs::path& start : {fs::current_path(), folder, folder.parent_path().parent_path()}) {
    if (std::error_code absent; may_be_local && fs::exists(start / name, absent))
      return (start / name).lexically_normal();
  }
  const auto revision = optional_at<std::string>(config, "revision");
  if (name.size() < 200 && std::regex_match(name, std::regex(R"(\w[\w.-]*(/\w[\w.-]*)?)")))
    return "hf:" + name + (revision ? "@" + *revision : "");
  throw InputError(
      fmt::format("the adapter in {} was trained on '{}', which is not there\nsay where that is now, as "
                  "base_model_name_or_path in its {}",
                  files.name, printable(name), peft_config_name));
}

// A stored adapter is `true`, or a map that lacks the lists of tokens if it has no such rows.
std::optional<nn::Lora> stored_lora(const TensorFile& file) {
  if (!file.metadata.contains("gputrain")) return std::nullopt;
  const Json description = parse_json(file.metadata.at("gputrain")).value_or(Json());
  if (!description.contains("model") || !description["model"].is_string()) return std::nullopt;
  const Node model = parse_yaml(description["model"], {"the adapter's description"});
  const Node* lora = model.find("lora");
  if (lora == nullptr) return std::nullopt;
  const auto tokens_in = [&](const char* key, const std::vector<int>& otherwise) {
    const Node* list = lora->stated(key);
    if (list == nullptr) return otherwise;
    return transformed(list->children,
                       [](const Node& token) { return parse_number<int>(token.text).value_or(-1); });
  };
  const Node* alpha = lora->stated("alpha");
  nn::Lora stored{.alpha = alpha != nullptr ? parse_number<float>(alpha->text).value_or(0) : 0,
                  .tokens = tokens_in("tokens", {})};
  stored.head_tokens = tokens_in("head_tokens", *stored.tokens);
  return stored;
}

}  // namespace

void check_same_adapter(const TensorFile& file, const nn::Parameters& parameters, const nn::Lora& lora,
                        const ConfigKeys& keys) {
  const std::optional<nn::Lora> stored = stored_lora(file);
  if (!stored) return;
  if (stored->alpha > 0 && stored->alpha != lora.alpha && !keys.states("model.lora.alpha"))
    keys.refuse("model.lora",
                fmt::format("has the default alpha of {}, and the adapter was trained with {}\nset "
                            "model.lora.alpha, or name the adapter in model.from",
                            lora.alpha, stored->alpha));
  const std::vector<nn::TokenRows> wanted = find_token_rows(parameters, lora);
  const std::vector<nn::TokenRows> trained = find_token_rows(parameters, *stored);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!file.tensors.contains(wanted[i].rows.name) || wanted[i].tokens == trained[i].tokens) continue;
    const bool is_head = wanted[i].table.name != parameters.front().name;
    keys.refuse(
        is_head ? "model.lora.head_tokens" : "model.lora.tokens",
        fmt::format("stands for [{}], and the adapter has rows for [{}]\nwrite that list, in that order",
                    fmt::join(wanted[i].tokens, ", "), fmt::join(trained[i].tokens, ", ")));
  }
}

PeftAdapter::PeftAdapter(const ModelFiles& files) try : files_(files) {
  config_ =
      parse_json(read_file(files.locate(peft_config_name), "the adapter's config", 8 << 20)).value_or(Json());
  if (config_.at("peft_type") != Json("LORA")) refuse("the type " + json_text(config_["peft_type"]));
  if (config_.value("bias", Json("none")) != Json("none")) refuse("bias: " + json_text(config_["bias"]));
  if (const Json task = config_.value("task_type", Json()); !task.is_null() && task != Json("CAUSAL_LM"))
    refuse("the task " + json_text(task));
  for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "rank_pattern",
                          "alpha_pattern", "modules_to_save", "layer_replication", "target_parameters",
                          "alora_invocation_tokens", "arrow_config", "loftq_config"}) {
    if (const Json value = config_.value(key, Json()); !value.empty() && value != Json(false)) refuse(key);
  }
  // These ways to start an adapter change its base too.
  if (const std::string start = json_text(config_.value("init_lora_weights", Json()));
      std::regex_search(start.substr(0, 100), std::regex("pissa|olora|corda|loftq|lora_ga")))
    refuse("init_lora_weights: " + start);
  rank_ = config_.at("r");
  alpha_ = config_.at("lora_alpha");
  if (config_.value("use_rslora", Json()) == Json(true)) alpha_ *= std::sqrt(rank_);
  base_ = locate_base(config_, files);
} catch (const Json::exception&) {
  throw InputError(fmt::format("the {} of {} is damaged\ncopy it again", peft_config_name, files.name));
}

void PeftAdapter::refuse(const std::string& what) const {
  throw InputError(
      fmt::format("the adapter in {} has {}, and gputrain reads only plain LoRA for language models\nmerge "
                  "it into its base with PEFT, and name the result",
                  files_.name, printable(what.substr(0, 200))));
}

// The tensors say which layers are adapted, since PEFT has several ways to list them.
Json PeftAdapter::lora_section(const TensorFile& file) const {
  const auto is_set = [&](const char* key) { return !config_.value(key, Json()).empty(); };
  const Json listed = config_.value("target_modules", Json());
  const bool has_every_block =
      !is_set("layers_to_transform") && !is_set("exclude_modules") && listed.is_array();
  std::set<std::string> targets;
  for (const auto& entry : file.tensors) {
    const std::string layer = entry.first.substr(0, entry.first.rfind(".lora_"));
    if (entry.first.ends_with(nn::token_rows_suffix)) continue;
    if (layer == entry.first) refuse("the tensor " + layer);
    const std::string last = split(layer, '.').back();
    targets.insert(has_every_block && std::ranges::count(listed, Json(last)) > 0 ? last : layer);
  }
  if (targets.empty()) refuse("no tensors");
  Json section{{"rank", rank_},
               {"alpha", alpha_},
               {"dropout", config_.value("lora_dropout", Json(0))},
               {"targets", targets}};
  // A plain list is for the embedding, and a head that is tied to it follows.
  const Json indices = config_.value("trainable_token_indices", Json());
  if (!indices.empty())
    section.update({{"tokens", indices.is_array() ? indices : Json("none")}, {"head_tokens", "none"}});
  for (const auto& entry : indices.items()) {
    if (indices.is_object())
      section[entry.key().ends_with("lm_head") ? "head_tokens" : "tokens"] = entry.value();
  }
  return section;
}

TensorFile PeftAdapter::open() const {
  constexpr std::string_view prefix = "base_model.model.";
  if (!files_.has(peft_weights_name))
    throw InputError(fmt::format("{} has no {}\nload it in PEFT, and save it again as safetensors",
                                 files_.name, peft_weights_name));
  TensorFile file = open_safetensors(files_.locate(peft_weights_name));
  for (const auto& [name, tensor] : std::exchange(file.tensors, {}))
    file.tensors[name.substr(name.starts_with(prefix) ? prefix.size() : 0)] = tensor;
  return file;
}

}  // namespace gputrain
