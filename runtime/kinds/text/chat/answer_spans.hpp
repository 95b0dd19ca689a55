// Finds the parts of a rendered conversation that the assistant would have written, which are those to learn.
#pragma once

#include "runtime/kinds/text/chat/chat_renderer.hpp"

namespace gputrain {

// `text` is the rendering of the whole conversation. An answer runs up to and including one of `end_marks`,
// unless the template marks the answers itself. The spans are in order.
std::vector<TextSpan> find_answers(const ChatRenderer& renderer, const Conversation& conversation,
                                   const TemplateInput& input, const jinja::Text& text,
                                   const std::vector<std::string>& end_marks);

}  // namespace gputrain
