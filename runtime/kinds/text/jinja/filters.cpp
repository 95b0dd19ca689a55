// Jinja's filters and tests, as far as chat templates use them.
#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/kinds/text/jinja/builtins.hpp"

namespace gputrain::jinja {
namespace {

using Filter = std::function<Value(const Value&, const Arguments&)>;

Text plain_text(const Value& value) {
  Text text = to_text(value);
  text.is_markup = false;
  return text;
}

// `path` is an index, or names and indices joined by dots. Without one, this returns the item itself.
Value follow_path(Value item, const Value& path) {
  if (path.is_absent()) return item;
  if (path.is_whole()) return get_item(item, path);
  for (const Text& step : split_text(path.text(), ".", -1)) {
    const auto index = parse_number<std::int64_t>(step.bytes);
    item = get_item(item, index >= 0 ? Value(*index) : step);
  }
  return item;
}

Value sort_key(const Value& item, const Value& path, const Value& is_case_sensitive) {
  const Value key = follow_path(item, path);
  return key.is_text() && !is_case_sensitive.is_true() ? change_case(key.text(), Case::lower) : key;
}

Value sorted(const Values& items, const Value& path, const Value& is_case_sensitive,
             const Value& is_reversed) {
  auto keyed = transformed(
      items, [&](const Value& item) { return std::pair(sort_key(item, path, is_case_sensitive), item); });
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return is_reversed.is_true() ? is_less(b.first, a.first) : is_less(a.first, b.first);
  });
  return make_list(transformed(keyed, [](const auto& pair) { return pair.second; }));
}

Value pairs_of(const Value& dict) { return call_method(dict, "items", {}); }

Value unique(const Value& operand, const Arguments& arguments) {
  const Values given = arguments.bind({"case_sensitive", "attribute"});
  Dict seen;
  for (const Value& item : items_of(operand)) {
    if (const Value key = sort_key(item, given[1], given[0]); seen.find(key) == nullptr) seen.set(key, item);
  }
  return make_list(transformed(seen.entries, [](const auto& entry) { return entry.second; }), List::iterator);
}

Arguments after_first(Arguments arguments, std::size_t count) {
  if (arguments.positional.size() < count) fail("gives a filter too few arguments");
  arguments.positional.erase(arguments.positional.begin(),
                             arguments.positional.begin() + static_cast<int>(count));
  return arguments;
}

Value map_items(const Value& operand, const Arguments& arguments) {
  const auto change = [&](const Value& item) {
    if (!arguments.positional.empty())
      return apply_filter(arguments.positional.front().text().bytes, item, after_first(arguments, 1));
    const Values given = arguments.bind({"attribute", "default"});
    const Value found = follow_path(item, given[0]);
    return found.is<Undefined>() && !given[1].is_absent() ? given[1] : found;
  };
  if (std::ranges::count_if(arguments.positional,
                            [](const Value& name) { return equals(name, Text("map")); }) > 2)
    fail("is nested deeper than the limit");
  return make_list(transformed(operand.is_true() ? items_of(operand) : Values(), change), List::iterator);
}

Value select_items(bool keeps, bool by_attribute, const Value& operand, const Arguments& arguments) {
  const Arguments test = after_first(arguments, by_attribute ? 1 : 0);
  Values items = operand.is_true() ? items_of(operand) : Values();
  std::erase_if(items, [&](const Value& item) {
    const Value tested = by_attribute ? follow_path(item, arguments.positional.front()) : item;
    return keeps != (test.positional.empty()
                         ? tested.is_true()
                         : apply_test(test.positional.front().text().bytes, tested, after_first(test, 1)));
  });
  return make_list(std::move(items), List::iterator);
}

Value to_json_filter(const Value& operand, const Arguments& arguments) {
  const Values given = arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{given[0].is_true(), given[3].is_true()};
  if (!given[1].is_absent()) {
    style.indent = (given[1].is_whole() ? apply_operator("*", Text(" "), given[1]) : given[1]).text().bytes;
    style.after_item = ",";
  }
  if (!given[2].is_absent()) {
    style.after_item = get_item(given[2], std::int64_t{0}).text().bytes;
    style.after_key = get_item(given[2], std::int64_t{1}).text().bytes;
  }
  return to_json_text(operand, style);
}

Value indent(const Value& operand, const Arguments& arguments) {
  const Values given = arguments.bind({"width", "first", "blank"});
  const Value width = given[0].is<Undefined>() ? std::int64_t{4} : given[0];
  const Text spaces = (width.is_whole() ? apply_operator("*", Text(" "), width) : width).text();
  Text result = operand.text().part(0, 0);
  for (bool is_first = true; const Text& line : split_lines(join({operand.text(), {}}, Text("\n")))) {
    if (!is_first) result.append("\n");
    if (is_first ? given[1].is_true() : given[2].is_true() || line.size() > 0) result.append(spaces);
    result.append(line);
    is_first = false;
  }
  return result;
}

// Jinja starts a word only after white space, a hyphen or an opening bracket, unlike Python's title().
Value title(const Value& operand, const Arguments& /*arguments*/) {
  const Text text = plain_text(operand);
  Text result;
  bool starts_word = true;
  for (const auto& [code, begin, end] : characters_of(text.bytes)) {
    result.append(change_case(text.part(begin, end), starts_word ? Case::upper : Case::lower));
    starts_word = is_space(code) || std::u32string_view(U"-({[<").find(code) != std::string::npos;
  }
  return result;
}

// What is no number gives the default.
Value to_number(bool is_whole, const Value& operand, const Arguments& arguments) {
  const std::optional<Value> fallback = arguments.match({"default"}).front();
  if (operand.is_whole() && is_whole) return operand.integer();
  std::optional<double> number;
  if (operand.is_number() || operand.is<Undefined>()) number = operand.number();
  if (operand.is_text()) {
    std::string digits = strip(operand.text(), true, true).bytes;
    std::erase(digits, '_');
    number = parse_number<double>(digits.substr(digits.starts_with('+') ? 1 : 0));
  }
  if (!number) return fallback.value_or(is_whole ? Value(std::int64_t{0}) : 0.0);
  if (!(std::abs(*number) < (is_whole ? 0x1p53 : HUGE_VAL))) fail_as_lacking("a number as large as that");
  return is_whole ? Value(static_cast<std::int64_t>(*number)) : *number;
}

Value extreme(bool is_max, const Value& operand, const Arguments& arguments) {
  const Values given = arguments.bind({"case_sensitive", "attribute"});
  return get_item(sorted(items_of(operand), given[1], given[0], is_max), std::int64_t{0});
}

Value first_item(const Value& operand) {
  const Values items = items_of(operand);
  if (items.empty()) return {};
  if (List* list = operand.as<List>(); list != nullptr && list->kind == List::iterator)
    list->items.assign(items.begin() + 1, items.end());
  return items.front();
}

Value reverse(const Value& operand) {
  if (operand.is_text()) return get_slice(operand, nullptr, nullptr, std::int64_t{-1});
  const bool is_iterator = operand.as<List>() != nullptr && operand.as<List>()->kind == List::iterator;
  const Values items = items_of(operand);
  return make_list({items.rbegin(), items.rend()}, is_iterator ? List::list : List::iterator);
}

Filter without_arguments(const std::function<Value(const Value&)>& function) {
  return [function](const Value& operand, const Arguments& arguments) {
    return arguments.bind({}), function(operand);
  };
}

Filter as_method(const char* name) {
  return [name](const Value& operand, const Arguments& arguments) {
    return call_method(to_text(operand), name, arguments);
  };
}

std::map<std::string, Filter> make_filters() {
  std::map<std::string, Filter> filters{
      {"string", without_arguments(to_text)},
      {"length", without_arguments(length_of)},
      {"first", without_arguments(first_item)},
      {"last", without_arguments([](const Value& x) { return first_item(reverse(x)); })},
      {"reverse", without_arguments(reverse)},
      {"list", without_arguments([](const Value& x) { return make_list(items_of(x)); })},
      {"escape", without_arguments([](const Value& x) { return escape_html(to_text(x)); })},
      {"abs", without_arguments([](const Value& x) {
         return apply_operator("*", x, std::int64_t{x.number() < 0 ? -1 : 1});
       })},
      {"trim", as_method("strip")},
      {"lower", as_method("lower")},
      {"upper", as_method("upper")},
      {"capitalize", as_method("capitalize")},
      {"title", title},
      {"indent", indent},
      {"tojson", to_json_filter},
      {"map", map_items},
      {"unique", unique},
      {"select", std::bind_front(select_items, true, false)},
      {"reject", std::bind_front(select_items, false, false)},
      {"selectattr", std::bind_front(select_items, true, true)},
      {"rejectattr", std::bind_front(select_items, false, true)},
      {"int", std::bind_front(to_number, true)},
      {"float", std::bind_front(to_number, false)},
      {"min", std::bind_front(extreme, false)},
      {"max", std::bind_front(extreme, true)}};
  filters["safe"] = without_arguments([](const Value& operand) {
    Text text = to_text(operand);
    text.is_markup = true;
    return text;
  });
  filters["items"] = without_arguments([](const Value& operand) {
    return make_list(operand.is<Undefined>() ? Values() : items_of(pairs_of(operand)), List::iterator);
  });
  filters["default"] = [](const Value& operand, const Arguments& arguments) {
    const auto given = arguments.match({"default_value", "boolean"});
    const bool is_replaced =
        given[1].value_or(false).is_true() ? !operand.is_true() : operand.is<Undefined>();
    return is_replaced ? given[0].value_or(Text()) : operand;
  };
  filters["join"] = [](const Value& operand, const Arguments& arguments) {
    const Values given = arguments.bind({"d", "attribute"});
    const auto text_of = [&](const Value& item) { return to_text(follow_path(item, given[1])); };
    return join(transformed(items_of(operand), text_of), to_text(given[0]));
  };
  filters["replace"] = [](const Value& operand, const Arguments& arguments) {
    const Values given = arguments.bind({"old", "new", "count"});
    return call_method(plain_text(operand), "replace", {{to_text(given[0]), to_text(given[1]), given[2]}});
  };
  filters["sort"] = [](const Value& operand, const Arguments& arguments) {
    const Values given = arguments.bind({"reverse", "case_sensitive", "attribute"});
    return sorted(items_of(operand), given[2], given[1], given[0]);
  };
  filters["dictsort"] = [](const Value& operand, const Arguments& arguments) {
    const Values given = arguments.bind({"case_sensitive", "by", "reverse"});
    const std::int64_t index = equals(given[1], Text("value")) ? 1 : 0;
    return sorted(items_of(pairs_of(operand)), index, given[0], given[2]);
  };
  for (const auto& [alias, name] : {std::pair("d", "default"), {"e", "escape"}, {"count", "length"}})
    filters[alias] = filters[name];
  return filters;
}

std::optional<bool> test_type(const std::string& name, const Value& value) {
  const List* list = value.as<List>();
  const bool has_items = value.is<Undefined>() || value.is_text() || mapping_of(value) != nullptr;
  if (name == "defined" || name == "undefined") return value.is<Undefined>() == (name == "undefined");
  if (name == "string") return value.is_text();
  if (name == "none") return value.is<std::nullptr_t>();
  if (name == "mapping") return mapping_of(value) != nullptr;
  if (name == "iterable") return has_items || list != nullptr;
  if (name == "sequence") return has_items || (list != nullptr && list->kind <= List::range);
  if (name == "boolean") return value.is<bool>();
  if (name == "true" || name == "false") return value.is<bool>() && value.is_true() == (name == "true");
  if (name == "integer") return value.is<std::int64_t>();
  if (name == "float") return value.is<double>();
  if (name == "number") return value.is_number();
  if (name == "callable") return value.is<Undefined>() || value.as<const Function>() != nullptr;
  if (name == "odd" || name == "even") return (value.integer() % 2 == 0) == (name == "even");
  return std::nullopt;
}

}  // namespace

Value apply_filter(const std::string& name, const Value& operand, const Arguments& arguments) {
  static const std::map<std::string, Filter> filters = make_filters();
  const auto filter = filters.find(name);
  if (filter == filters.end()) fail_as_lacking("the filter '" + name + "'");
  Budget::spend(1 + arguments.positional.size() + arguments.named.size());
  return filter->second(operand, arguments);
}

bool apply_test(const std::string& name, const Value& operand, const Arguments& arguments) {
  static const std::map<std::string, std::string> comparisons{
      {"eq", "=="}, {"equalto", "=="}, {"==", "=="}, {"ne", "!="},        {"!=", "!="}, {"in", "in"},
      {"lt", "<"},  {"lessthan", "<"}, {"<", "<"},   {"le", "<="},        {"<=", "<="}, {"ge", ">="},
      {">=", ">="}, {"gt", ">"},       {">", ">"},   {"greaterthan", ">"}};
  if (const std::optional<bool> result = test_type(name, operand)) return arguments.bind({}), *result;
  const Value other = arguments.bind({""}).front();
  if (comparisons.contains(name)) return compare(comparisons.at(name), operand, other);
  if (name == "divisibleby") return !apply_operator("%", operand, other).is_true();
  if (name != "sameas" || !(other.is<bool>() || other.is<std::nullptr_t>()))
    fail_as_lacking("the test '" + name + "'");
  return operand.held.index() == other.held.index() && equals(operand, other);
}

}  // namespace gputrain::jinja
