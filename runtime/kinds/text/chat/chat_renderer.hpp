// Hands conversations to a chat template as transformers does, and tells which part of the text came from
// where.
#pragma once

#include "runtime/kinds/text/chat/chat.hpp"
#include "runtime/kinds/text/jinja/template.hpp"

namespace gputrain {

// A conversation as the template's values. The origin of a byte is one more than the index of its part.
struct TemplateInput {
  struct Part {
    std::string name;  // As in PartCounts.
    int message = -1;  // It is -1 for what belongs to no message, such as the tools.
  };

  std::vector<Part> parts;
  jinja::Values messages;
  jinja::Dict variables;
  std::size_t bytes = 0;

  // Returns null for the template's own text.
  const Part* part_of(jinja::Origin origin) const {
    origin = jinja::without_flags(origin);
    return origin == 0 ? nullptr : &parts[origin - 1];
  }
};

// Its functions throw an InputError whose message goes on after a row's name.
class ChatRenderer {
 public:
  ChatRenderer(const std::string& source, const TextRule& rule);

  TemplateInput prepare(const Conversation& conversation) const;
  // Renders the first `count` messages.
  jinja::Text render(const TemplateInput& input, std::size_t count, bool awaits_answer) const;
  // Does the same, but returns nothing if the template does not take those messages.
  std::optional<jinja::Text> try_to_render(const TemplateInput& input, std::size_t count,
                                           bool awaits_answer) const;
  // Renders made-up messages, in order to learn the template's ways. The text is empty if it refuses them.
  jinja::Text probe(std::string_view messages) const;

  bool marks_generation() const { return template_.marks_generation(); }

 private:
  Json in_templates_form(Json message) const;

  jinja::Template template_;
  const TextRule& rule_;
  jinja::Dict variables_;
  bool takes_parts_ = true, takes_arguments_as_text_ = true;
};

}  // namespace gputrain
