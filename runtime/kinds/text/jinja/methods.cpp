// The methods of Python's strings and dictionaries that templates call.
#include <algorithm>

#include "runtime/data/transformed.hpp"
#include "runtime/kinds/text/jinja/builtins.hpp"

namespace gputrain::jinja {
namespace {

std::optional<std::string> optional_bytes(const Value& value) {
  return value.is_absent() ? std::nullopt : std::optional(value.text().bytes);
}

std::int64_t limit_of(const Value& value) { return value.is_absent() ? -1 : value.integer(); }

Value list_of(std::vector<Text> texts) {
  return make_list({std::make_move_iterator(texts.begin()), std::make_move_iterator(texts.end())});
}

Value split_from_right(const Text& text, const Value& separator, std::int64_t limit) {
  const auto reversed = [](Text part) {
    std::ranges::reverse(part.bytes);
    std::ranges::reverse(part.origins);
    return part;
  };
  if (separator.is_absent()) fail_as_lacking("rsplit without a separator");
  std::vector<Text> parts = transformed(
      split_text(reversed(text.part(0, text.size())), reversed(separator.text()).bytes, limit), reversed);
  std::ranges::reverse(parts);
  return list_of(std::move(parts));
}

bool has_affix(const Text& text, const Value& affixes, bool is_prefix) {
  const List* list = affixes.as<List>();
  const auto fits = [&](const Value& affix) {
    const std::string& bytes = affix.text().bytes;
    Budget::spend(1 + bytes.size() / 8);
    return is_prefix ? text.bytes.starts_with(bytes) : text.bytes.ends_with(bytes);
  };
  return list != nullptr && list->kind == List::tuple ? std::ranges::any_of(list->items, fits)
                                                      : fits(affixes);
}

// Only the empty field {} is supported.
Value format_text(const Text& text, const Arguments& arguments) {
  const std::vector<Text> parts = split_text(text, "{}", -1);
  Text result;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].bytes.find_first_of("{}") != std::string::npos)
      fail_as_lacking("format with other fields than {}");
    if (i > arguments.positional.size()) fail("gives format too few arguments");
    if (i > 0) result.append(to_text(arguments.positional[i - 1]));
    result.append(parts[i]);
  }
  return result;
}

std::optional<Value> call_text_method(const Text& text, const std::string& name, const Arguments& arguments) {
  static const std::map<std::string, Case> cases{{"lower", Case::lower},
                                                 {"upper", Case::upper},
                                                 {"capitalize", Case::capitalize},
                                                 {"title", Case::title}};
  const auto only_argument = [&] { return arguments.bind({""}).front(); };
  if (cases.contains(name)) return change_case(text, cases.at(name));
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return strip(text, name != "rstrip", name != "lstrip", optional_bytes(only_argument()));
  if (name == "startswith" || name == "endswith")
    return has_affix(text, only_argument(), name == "startswith");
  if (name == "removeprefix" || name == "removesuffix") {
    const bool is_prefix = name == "removeprefix";
    const std::size_t cut = has_affix(text, only_argument(), is_prefix) ? only_argument().text().size() : 0;
    return is_prefix ? text.part(cut, text.size()) : text.part(0, text.size() - cut);
  }
  if (name == "split" || name == "rsplit") {
    const Values given = arguments.bind({"sep", "maxsplit"});
    return name == "split" ? list_of(split_text(text, optional_bytes(given[0]), limit_of(given[1])))
                           : split_from_right(text, given[0], limit_of(given[1]));
  }
  if (name == "splitlines") return arguments.bind({}), list_of(split_lines(text));
  if (name == "count") return std::ssize(split_text(text, only_argument().text().bytes, -1)) - 1;
  if (name == "find") {
    const std::size_t at = find_part(text.bytes, only_argument().text().bytes);
    return at == std::string::npos ? -1 : length_of(text.part(0, at));
  }
  if (text.is_markup) return std::nullopt;  // The methods below would escape their arguments.
  if (name == "format") return format_text(text, arguments);
  if (name == "join")
    return join(transformed(items_of(only_argument()),
                            [](const Value& item) { return item.text().part(0, item.text().size()); }),
                text);
  if (name != "replace") return std::nullopt;
  const Values given = arguments.bind({"old", "new", "count"});
  return join(split_text(text, given[0].text().bytes, limit_of(given[2])), given[1].text());
}

std::optional<Value> call_dict_method(const Dict& dict, const std::string& name, const Arguments& arguments) {
  if (name == "get") {
    const auto given = arguments.match({"key", "default"});
    const Value* entry = dict.find(given[0].value_or(Value()));
    return entry != nullptr ? *entry : given[1].value_or(nullptr);
  }
  if (name == "copy") return make_dict(dict.entries);
  if (name != "items" && name != "keys" && name != "values") return std::nullopt;
  Values items;
  for (const auto& [key, value] : dict.entries)
    items.push_back(name == "keys" ? key : name == "values" ? value : make_list({key, value}, List::tuple));
  return make_list(std::move(items), List::view);
}

}  // namespace

Value call_method(const Value& object, const std::string& name, const Arguments& arguments) {
  std::optional<Value> result;
  if (const Text* text = object.as<const Text>()) result = call_text_method(*text, name, arguments);
  if (const Dict* dict = mapping_of(object)) result = call_dict_method(*dict, name, arguments);
  if (!result) fail_as_lacking("the method '" + name + "' of " + object.description());
  return *std::move(result);
}

}  // namespace gputrain::jinja
