// Writes the tokenizer of an exported language model.
#include <fmt/ranges.h>

#include "runtime/commands/export/hub_configs.hpp"
#include "runtime/kinds/text/text_codec.hpp"

namespace gputrain {
namespace {

// Every text is written as a JSON string, which Jinja reads as the same string and never as code.
std::string jinja_template(const TextRule& rule) {
  const ChatFormat& format = ChatFormat::of(rule);
  const auto literal = [](const ChatFormat::Marks& marks) {
    return json_text(fmt::format("{}", fmt::join(marks, "")));
  };
  const auto header = [&](const char* role) {
    return fmt::format("{} + {} + {}", literal(format.open), role, literal(format.separator));
  };
  const auto message = [&](const char* role, const std::string& content) {
    return fmt::format("{{{{ {} + ({}{}) + {} }}}}", header(role), content,
                       format.trims_content ? " | trim" : "", literal(format.close));
  };
  std::string text = "{{ " + literal(format.start) + " }}";
  if (!rule.system_prompt.empty())
    text += "{% if messages[0]['role'] != 'system' %}" + message("'system'", json_text(rule.system_prompt)) +
            "{% endif %}";
  return text + "{% for message in messages %}" + message("message['role']", "message['content']") +
         "{% endfor %}{% if add_generation_prompt %}{{ " + header("'assistant'") + " }}{% endif %}";
}

}  // namespace

TextFiles describe_tokenizer(const TextRule& rule, Json& token_ids) {
  const TextCodec codec(rule);
  const Tokenizer& tokenizer = codec.tokenizer();
  // This class takes tokenizer.json as it is. Those of the families build a tokenizer of their own from it.
  Json config{{"tokenizer_class", "PreTrainedTokenizerFast"},
              {"model_input_names", {"input_ids", "attention_mask"}},
              {"clean_up_tokenization_spaces", false}};
  if (!tokenizer.start_tokens().empty()) {
    token_ids["bos_token_id"] = tokenizer.start_tokens().front();
    config["bos_token"] = tokenizer.decode(std::span(tokenizer.start_tokens()).first(1));
  }
  if (const std::optional<int> end = codec.end_token()) {
    token_ids["eos_token_id"] = *end;
    config["eos_token"] = config["pad_token"] = tokenizer.decode(std::array{*end});
  }
  Json generation = token_ids;
  if (!rule.chat_template.empty() || !rule.chat_format.empty()) {
    config["chat_template"] = rule.chat_template.empty() ? jinja_template(rule) : rule.chat_template;
    config["default_system_prompt"] = rule.system_prompt;
  }
  std::set<int> endings;
  for (const std::vector<int>& ending : codec.endings(!rule.chat_format.empty())) {
    if (ending.size() == 1) endings.insert(ending.front());
  }
  if (endings.size() > 1) generation["eos_token_id"] = endings;
  return {{"tokenizer.json", rule.tokenizer.empty() ? bytes_tokenizer_json() : rule.tokenizer},
          {"tokenizer_config.json", json_text(config, 2)},
          {"generation_config.json", json_text(generation, 2)}};
}

}  // namespace gputrain
