#include "runtime/kinds/text/text_rule.hpp"

#include <fmt/chrono.h>
#include <gputrain/errors.hpp>

#include <regex>
#include <utility>

#include "runtime/base/text.hpp"
#include "runtime/formats/text_file.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/kinds/text/options.hpp"
#include "runtime/kinds/text/tokenizer/tokenizer.hpp"

namespace gputrain {
namespace {

constexpr const char* tokenizer_name = "tokenizer.json";
constexpr const char* tokenizer_tensor = "tokenizer/tokenizer.json";
constexpr const char* sentencepiece_tensor = "tokenizer/tokenizer.model";
constexpr std::size_t max_template_bytes = 1 << 20;

std::string read_utf8(const fs::path& file, std::size_t max_bytes,
                      const char* what = "the tokenizer's file") {
  return to_utf8(file, read_file(file, what, max_bytes), {}, "UTF-8");
}

// A template has its default system message as one string between the marks of ChatML. Any other string with
// those marks is put together from the messages.
std::string default_system_prompt(std::string_view chat_template) {
  for (const std::string_view lead : {"<|im_start|>system\n", "<|im_start|>system\\n"}) {
    for (std::size_t at = chat_template.find(lead); at != std::string_view::npos;
         at = chat_template.find(lead, at + 1)) {
      const std::string_view rest = chat_template.substr(at + lead.size(), 4096);
      const std::string_view prompt = rest.substr(0, rest.find("<|im_end|>"));
      if (prompt.size() == rest.size() || prompt.find_first_of("{}+") != std::string_view::npos) continue;
      const std::string lines = std::regex_replace(std::string(prompt), std::regex(R"(\\n)"), "\n");
      return std::regex_replace(lines, std::regex(R"(\\(.))"), "$1");
    }
  }
  return "";
}

// `name` is "default" or "tool_use". transformers keeps templates in files, or else in the tokenizer's
// config.
std::string read_chat_template(const ModelFiles& files, const Json& config, const std::string& name) {
  const std::string file =
      name == "default" ? "chat_template.jinja" : "additional_chat_templates/" + name + ".jinja";
  if (files.has("chat_template.jinja"))
    return files.has(file) ? read_utf8(files.locate(file), max_template_bytes) : "";
  const Json stated = config.value("chat_template", Json());
  if (stated.is_string()) return name == "default" ? stated : "";
  for (const Json& named : stated) {
    if (named.at("name") == name) return named.at("template");
  }
  return "";
}

// Returns the names of the special tokens, which either file may have, and the settings that change no token.
Json portable_settings(const Json& config, const Json& special_tokens) {
  Json settings =
      pick(config, {"model_max_length", "padding_side", "truncation_side", "add_bos_token", "add_eos_token"});
  for (const Json* file : {&special_tokens, &config}) {
    for (const auto& entry : file->items()) {
      const Json& name = entry.value().is_object() ? entry.value().value("content", Json()) : entry.value();
      if (entry.key().ends_with("_token") && name.is_string()) settings[entry.key()] = name;
    }
  }
  return settings;
}

TextRule read_published_rule(const fs::path& tokenizer, const ModelFiles& files) try {
  const auto read_object = [&](const char* name) {
    Json json = files.has(name) ? parse_json(read_utf8(files.locate(name), 8 << 20)).value_or(Json())
                                : Json::object();
    if (!json.is_object())
      throw InputError(fmt::format("the {} of {} is damaged\ncopy it again", name, files.name));
    return json;
  };
  const Json config = read_object("tokenizer_config.json");
  TextRule rule{.tokenizer = read_utf8(tokenizer, max_tokenizer_bytes),
                .chat_template = read_chat_template(files, config, "default"),
                .tool_template = read_chat_template(files, config, "tool_use"),
                .tokenizer_config = portable_settings(config, read_object("special_tokens_map.json")),
                .generation_config = read_object("generation_config.json"),
                .token_ids = pick(read_object("config.json"), {"bos_token_id", "eos_token_id"})};
  if (rule.tokenizer.empty()) throw InputError(tokenizer.string() + " is empty\ncopy it again");
  if (rule.chat_template.size() + rule.tool_template.size() > max_template_bytes)
    throw InputError("the chat template of " + files.name +
                     " is longer than the limit of 1 MiB\nuse another tokenizer");
  if (tokenizer.filename() == tokenizer_name && files.has("tokenizer.model"))
    rule.sentencepiece =
        read_file(files.locate("tokenizer.model"), "the tokenizer's file", max_tokenizer_bytes);
  rule.end_token = rule.tokenizer_config.value("eos_token", "");
  rule.knows_chat = !rule.chat_template.empty();
  rule.template_options.update(config.value("template_options", Json::object()));  // An export writes these.
  // A model that has no template may still have the marks of a format among its tokens.
  const std::string& marks = rule.chat_template.empty() ? rule.tokenizer : rule.chat_template;
  const auto has = [&](const char* mark) { return marks.find(mark) != std::string::npos; };
  // Phi-4 has the marks of ChatML, and one more in place of its line breaks.
  rule.chat_format = has("<|im_start|>") && !has("<|im_sep|>") ? "chatml"
                     : has("<|start_header_id|>")              ? "llama3"
                                                               : "";
  rule.system_prompt = config.value("default_system_prompt", default_system_prompt(rule.chat_template));
  return rule;
} catch (const Json::exception&) {
  throw InputError("the tokenizer_config.json of " + files.name + " is damaged\ncopy it again");
}

// The message goes into the template, so that an export writes conversations as training did. It is written
// as a JSON string, which Jinja reads as the same string and never as code.
void put_system_prompt_first(const std::string& prompt, std::string& chat_template) {
  const std::string lead =
      "{% if messages[0]['role'] != 'system' %}{% set messages = [{'role': 'system', 'content': " +
      json_text(prompt) + "}] + messages %}{% endif %}{{ '' }}";
  if (!chat_template.empty() && !chat_template.starts_with(lead)) chat_template.insert(0, lead);
}

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  return fmt::format("{:%F}", *localtime_r(&now, &local));
}

void apply_chat_keys(const DataJob& job, TextRule& rule) {
  const auto& keys = job.options<TextOptions>();
  rule.runs_template = job.rules() >= DataRules::version_3;
  // A template's own system message can be left out only by using the built-in format in its place.
  const bool drops_own_prompt =
      keys.system_prompt == "" && !rule.system_prompt.empty() && !rule.chat_format.empty();
  if (keys.chat_format || drops_own_prompt) rule.chat_template = rule.tool_template = rule.template_file = "";
  if (keys.template_file && (job.starts_a_run() || rule.template_file != *keys.template_file)) {
    rule.chat_template = read_utf8(*keys.template_file, max_template_bytes, "the chat template");
    if (trimmed(rule.chat_template).empty())
      job.refuse("data.chat_format", "names an empty file\nname a chat template");
    rule.tool_template = rule.system_prompt = "";
    rule.template_file = *keys.template_file;
  }
  if (keys.chat_format) rule.chat_format = *keys.chat_format;
  if (keys.system_prompt && !keys.system_prompt->empty() && rule.uses_template()) {
    put_system_prompt_first(*keys.system_prompt, rule.chat_template);
    put_system_prompt_first(*keys.system_prompt, rule.tool_template);
  }
  if (keys.system_prompt) rule.system_prompt = *keys.system_prompt;
  rule.template_options.update(keys.template_options);
  const std::string templates = rule.chat_template + rule.tool_template;
  for (const auto& option : keys.template_options.items()) {
    if (!rule.uses_template() || templates.find(option.key()) == std::string::npos)
      job.refuse(
          "data.template_options",
          fmt::format("has '{}', which the chat template does not use\nremove it", printable(option.key())));
  }
  if (rule.date.empty() && templates.find("strftime_now") != std::string::npos) rule.date = today();
}

}  // namespace

TextRule choose_text_rule(const DataJob& job) {
  const auto& tokens = job.options<TextOptions>();
  auto rule = job.trained_schema().attachment.get<std::optional<TextRule>>();
  if (rule && job.resumes()) {
    rule->runs_template = job.rules() >= DataRules::version_3;
    return *std::move(rule);
  }
  const std::optional<fs::path> source = tokens.tokenizer || rule ? tokens.tokenizer : job.model_weights;
  if (source) rule = find_text_rule(*source);
  if (!rule)
    job.refuse("data.tokenizer",
               fmt::format("is needed, since {} no tokenizer.json\nname a model that has the right one, such "
                           "as hf:openai-community/gpt2, or write `bytes`",
                           source ? printable(source->string()) + " has" : "a model from scratch has"));
  apply_chat_keys(job, *rule);
  return *std::move(rule);
}

std::optional<TextRule> find_text_rule(const fs::path& source) {
  if (source == bytes_tokenizer_name) return TextRule{};
  if (source.extension() == ".json" && !source.string().ends_with(".index.json") &&
      !names_hub_model(source.string()))
    return read_published_rule(source, files_of(source.parent_path()));
  const ModelFiles files = files_of(source);
  if (files.has(tokenizer_name)) return read_published_rule(files.locate(tokenizer_name), files);
  if (is_published(source)) return std::nullopt;
  const TensorFile file = open_weights(source);
  if (!file.metadata.contains("gputrain")) return std::nullopt;
  return stored_text_rule(file, parse_json(file.metadata.at("gputrain")).value_or(Json()));
}

void store_text_rule(const DataDescription& data, TensorFileContents& file, Json& description) {
  const Json& rule = data.schema.attachment;
  if (rule.is_null()) return;
  const auto& tokenizer = rule.at("tokenizer").get_ref<const std::string&>();
  if (!tokenizer.empty()) file.texts[tokenizer_tensor] = tokenizer;
  if (const auto& model = rule.at("sentencepiece").get_ref<const std::string&>(); !model.empty())
    file.texts[sentencepiece_tensor] = model;
  description["text"] = rule;
  description["text"].erase("sentencepiece");
  description["text"]["tokenizer"] = tokenizer.empty() ? bytes_tokenizer_name : tokenizer_tensor;
}

std::optional<TextRule> stored_text_rule(const TensorFile& file, const Json& description) try {
  if (!description.contains("text")) return std::nullopt;
  auto rule = description["text"].get<TextRule>();
  for (const Json* object :
       {&rule.template_options, &rule.tokenizer_config, &rule.generation_config, &rule.token_ids})
    static_cast<void>(object->get_ref<const Json::object_t&>());  // This throws for another type.
  if (!rule.end_token.empty()) rule.tokenizer_config.emplace("eos_token", rule.end_token);
  if (std::exchange(rule.tokenizer, "") == bytes_tokenizer_name) return rule;
  // A program that saved the file again may have kept only the model's own tensors.
  const auto read = [&](const char* name) {
    const auto found = file.tensors.find(name);
    if (found == file.tensors.end() || found->second.bytes() > max_tokenizer_bytes) return std::string();
    return found->second.file->read_string(found->second.offset, found->second.bytes());
  };
  rule.tokenizer = read(tokenizer_tensor);
  rule.sentencepiece = read(sentencepiece_tensor);
  return rule.tokenizer.empty() ? std::nullopt : std::optional(rule);
} catch (const Json::exception&) {
  throw InputError("the description of the weights' tokenizer is damaged\ncopy the file again");
}

}  // namespace gputrain
