#include "runtime/kinds/text/chat/chat_renderer.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"

namespace gputrain {
namespace {

[[noreturn]] void refuse_template(const jinja::Failure& failure) {
  throw InputError(
      fmt::format("cannot be written by the chat template, whose {}\ncheck the conversation, or name another "
                  "template in data.chat_format",
                  printable(std::string(failure.what()).substr(0, 300))));
}

jinja::Template compile(const std::string& source) try {
  return jinja::Template(source);
} catch (const jinja::Failure& failure) {
  refuse_template(failure);
}

// White space does not count, since templates may trim it.
bool has_visible_text(const Json& value) {
  if (value.is_string()) return !without_leading_space(value.get_ref<const std::string&>()).empty();
  return value.is_structured() && std::ranges::any_of(value, has_visible_text);
}

jinja::Origin add_part(const std::string& name, int message, TemplateInput& input) {
  input.parts.push_back({name, message});
  return input.parts.size();
}

jinja::Value traced(const Json& value, const std::string& name, int message, TemplateInput& input) {
  input.bytes += value.is_string() ? value.get_ref<const std::string&>().size() : json_text(value).size();
  return jinja::from_json(value, has_visible_text(value) ? add_part(name, message, input) : 0);
}

// Reasoning may lie at the start of an answer. It is a part of its own, since templates often drop it.
jinja::Value with_reasoning_apart(const jinja::Value& content, int message, TemplateInput& input) {
  constexpr std::string_view open = "<think>";
  constexpr std::string_view close = "</think>";
  const jinja::Text* text = content.as<const jinja::Text>();
  const std::size_t end = text != nullptr ? text->bytes.rfind(close) : std::string::npos;
  if (end == std::string::npos) return content;
  const std::string_view reasoning = trimmed(std::string_view(text->bytes).substr(0, end));
  if (reasoning.empty() || reasoning == open) return content;
  jinja::Text apart = *text;
  const bool has_answer = !trimmed(std::string_view(text->bytes).substr(end + close.size())).empty();
  if (!has_answer) input.parts.pop_back();
  std::fill_n(apart.origins.begin(), has_answer ? end + close.size() : apart.size(),
              add_part("reasoning_content", message, input));
  return apart;
}

}  // namespace

// The template is shown a content in parts and a tool's arguments as a string, to see whether it takes them.
ChatRenderer::ChatRenderer(const std::string& source, const TextRule& rule)
    : template_(compile(source)), rule_(rule) {
  Json variables{{"tools", nullptr}, {"documents", nullptr}};
  for (const auto& entry : rule.tokenizer_config.items()) {
    if (entry.key().ends_with("_token") && entry.value().is_string()) variables[entry.key()] = entry.value();
  }
  variables.update(rule.template_options);
  variables_ = *jinja::from_json(variables, 0).as<jinja::Dict>();

  const auto parts_of = [](const char* text) {
    return fmt::format(R"([{{"type": "text", "text": "{}"}}])", text);
  };
  const auto exchange = [&](const std::string& question, const std::string& answer) {
    return probe(fmt::format(R"([{{"role": "user", "content": {}}}, {{"role": "assistant", "content": {}}}])",
                             question, answer))
        .bytes;
  };
  takes_parts_ = exchange(parts_of("Q"), parts_of("A")) == exchange(R"("Q")", R"("A")");
  takes_arguments_as_text_ =
      probe(
          R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "", "tool_calls": [{"id": "abcdefghi",
                "type": "function", "function": {"name": "f", "arguments": "{\"k\":  1}"}}]}])")
          .bytes.find(R"({"k":  1})") != std::string::npos;
}

// Most templates would write a list of parts as Python's source, and arguments in a string with their quotes
// escaped.
Json ChatRenderer::in_templates_form(Json message) const {
  if (!takes_parts_ && has_text_parts(message["content"]))
    message["content"] = joined_text(message["content"]);
  if (takes_arguments_as_text_ || !message.contains("tool_calls")) return message;
  for (Json& call : message["tool_calls"]) {
    Json& function = call.contains("function") ? call["function"] : call;
    if (!function.contains("arguments") || !function["arguments"].is_string()) continue;
    const std::string text = function["arguments"];
    function["arguments"] = text.empty() ? Json::object() : parse_json(text).value_or(text);
  }
  return message;
}

TemplateInput ChatRenderer::prepare(const Conversation& conversation) const {
  TemplateInput input{.variables = variables_};
  for (const auto& entry : conversation.variables.items())
    input.variables.set(jinja::Text(entry.key()), traced(entry.value(), entry.key(), -1, input));
  for (const Json& given : conversation.messages) {
    const Json message = in_templates_form(given);
    const int index = static_cast<int>(input.messages.size());
    const std::string role = message["role"];
    jinja::Dict::Entries entries;
    for (const auto& entry : message.items()) {
      const bool is_content = entry.key() == "content";
      jinja::Value value = entry.key() == "role"
                               ? jinja::Text(role)
                               : traced(entry.value(), is_content ? role : entry.key(), index, input);
      if (is_content && role == "assistant") value = with_reasoning_apart(value, index, input);
      entries.emplace_back(jinja::Text(entry.key()), std::move(value));
    }
    input.bytes += 64;  // The template writes marks around each message, however short it is.
    input.messages.push_back(jinja::make_dict(std::move(entries)));
  }
  return input;
}

jinja::Text ChatRenderer::render(const TemplateInput& input, std::size_t count, bool awaits_answer) const
    try {
  jinja::Dict variables = input.variables;
  variables.set(jinja::Text("messages"),
                jinja::make_list({input.messages.data(), input.messages.data() + count}));
  variables.set(jinja::Text("add_generation_prompt"), awaits_answer);
  return template_.render(variables, input.bytes, rule_.date);
} catch (const jinja::Failure& failure) {
  refuse_template(failure);
} catch (const jinja::Raised& raised) {
  throw InputError(
      fmt::format("is refused by the chat template, which says: {}\nchange the conversation, or name another "
                  "template in data.chat_format",
                  printable(std::string(raised.what()).substr(0, 300))));
}

std::optional<jinja::Text> ChatRenderer::try_to_render(const TemplateInput& input, std::size_t count,
                                                       bool awaits_answer) const try {
  return render(input, count, awaits_answer);
} catch (const InputError&) {
  return std::nullopt;
}

// Some templates insist on a system message, and others refuse one.
jinja::Text ChatRenderer::probe(std::string_view messages) const {
  Conversation conversation{Json::parse(messages)};
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (auto text = try_to_render(prepare(conversation), conversation.messages.size(), false))
      return *std::move(text);
    conversation.messages.insert(conversation.messages.begin(), Json{{"role", "system"}, {"content", "S"}});
  }
  return {};
}

}  // namespace gputrain
