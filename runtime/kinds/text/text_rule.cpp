#include "runtime/kinds/text/text_rule.hpp"

#include <gputrain/errors.hpp>

#include <regex>
#include <utility>

#include "runtime/formats/text_file.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/kinds/text/tokenizer/tokenizer.hpp"

namespace gputrain {
namespace {

constexpr const char* tokenizer_name = "tokenizer.json";
constexpr const char* tokenizer_tensor = "tokenizer/tokenizer.json";
constexpr std::size_t max_template_bytes = 1 << 20;

std::string read_utf8(const fs::path& file, std::size_t max_bytes) {
  return to_utf8(file, read_file(file, "the tokenizer's file", max_bytes), {}, "UTF-8");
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

std::string read_chat_template(const ModelFiles& files, const Json& config) {
  if (files.has("chat_template.jinja"))
    return read_utf8(files.locate("chat_template.jinja"), max_template_bytes);
  const Json stated = config.value("chat_template", Json());
  if (stated.is_string()) return stated;
  for (const Json& named : stated) {
    if (named.at("name") == "default") return named.at("template");
  }
  return "";
}

TextRule read_published_rule(const fs::path& tokenizer, const ModelFiles& files) try {
  const auto read_object = [&](const char* name) {
    return files.has(name) ? parse_json(read_utf8(files.locate(name), 8 << 20)).value_or(Json())
                           : Json::object();
  };
  const Json config = read_object("tokenizer_config.json");
  TextRule rule{.tokenizer = read_utf8(tokenizer, max_tokenizer_bytes),
                .chat_template = read_chat_template(files, config)};
  if (rule.tokenizer.empty()) throw InputError(tokenizer.string() + " is empty\ncopy it again");
  Json end = config.value("eos_token", Json());
  if (end.is_null()) end = read_object("special_tokens_map.json").value("eos_token", Json(""));
  rule.end_token = end.is_object() ? end.at("content") : end;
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

}  // namespace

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

void store_text_rule(const Json& rule, TensorFileContents& file, Json& description) {
  const auto& tokenizer = rule.at("tokenizer").get_ref<const std::string&>();
  if (!tokenizer.empty()) file.texts[tokenizer_tensor] = tokenizer;
  description["text"] = rule;
  description["text"]["tokenizer"] = tokenizer.empty() ? bytes_tokenizer_name : tokenizer_tensor;
}

std::optional<TextRule> stored_text_rule(const TensorFile& file, const Json& description) try {
  if (!description.contains("text")) return std::nullopt;
  auto rule = description["text"].get<TextRule>();
  if (std::exchange(rule.tokenizer, "") == bytes_tokenizer_name) return rule;
  // A program that saved the file again may have kept only the model's own tensors.
  const auto tensor = file.tensors.find(tokenizer_tensor);
  if (tensor == file.tensors.end() || tensor->second.bytes() - 1 >= max_tokenizer_bytes) return std::nullopt;
  rule.tokenizer = tensor->second.file->read_string(tensor->second.offset, tensor->second.bytes());
  return rule;
} catch (const Json::exception&) {
  throw InputError("the description of the weights' tokenizer is damaged\ncopy the file again");
}

}  // namespace gputrain
