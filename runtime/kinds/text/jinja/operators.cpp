// Arithmetic, comparisons, and access to the parts of a value.
#include <algorithm>
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/kinds/text/jinja/builtins.hpp"

namespace gputrain::jinja {
namespace {

Value calculate(std::string_view symbol, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (symbol == "//" || symbol == "%") {
    if (b == 0) fail("divides by zero");
    if (b == -1) return calculate("*", a, symbol == "%" ? 0 : -1);
    // Python rounds the quotient down, so the remainder has the divisor's sign.
    const std::int64_t borrow = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    return symbol == "%" ? a % b + borrow * b : a / b - borrow;
  }
  if (symbol == "+"   ? __builtin_add_overflow(a, b, &result)
      : symbol == "-" ? __builtin_sub_overflow(a, b, &result)
                      : __builtin_mul_overflow(a, b, &result))
    fail_as_lacking("a number beyond 64 bits");
  return result;
}

Value add_texts(const Text& a, const Text& b) {
  const bool is_markup = a.is_markup || b.is_markup;
  Text sum = is_markup ? escape_html(a) : a.part(0, a.size());
  is_markup ? sum.append(escape_html(b)) : sum.append(b);
  return sum;
}

Value add_lists(const List& a, const List& b) {
  if (a.kind != b.kind || a.kind > List::tuple) fail("adds sequences of different types");
  Values items = a.items;
  items.insert(items.end(), b.items.begin(), b.items.end());
  return make_list(std::move(items), a.kind);
}

Value repeat(const Value& sequence, std::int64_t times) {
  Value result = get_slice(sequence, nullptr, std::int64_t{0}, nullptr);
  for (std::int64_t i = 0; i < times; ++i) result = apply_operator("+", result, sequence);
  return result;
}

bool is_indexed(const Value& value) {
  return value.is_text() || (value.as<List>() != nullptr && value.as<List>()->kind <= List::range);
}

// A method counts as defined even if gputrain cannot call it, since templates test for keys such as `items`.
bool has_method(const Value& object, const std::string& name) {
  const auto set_of = [](std::string_view names) {
    const std::vector<std::string> list = split(names, ' ');
    return std::set(list.begin(), list.end());
  };
  static const auto of_strings = set_of(
      "capitalize casefold center count encode endswith expandtabs find format format_map index isalnum "
      "isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper "
      "join ljust lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust "
      "rpartition rsplit rstrip split splitlines startswith strip swapcase title translate upper zfill");
  static const auto of_dicts = set_of("copy fromkeys get items keys values");
  static const auto of_lists = set_of("copy count index");
  return object.is_text()                ? of_strings.contains(name)
         : mapping_of(object) != nullptr ? of_dicts.contains(name)
                                         : is_indexed(object) && of_lists.contains(name);
}

Value loop_attribute(const Loop& loop, const std::string& name) {
  const Values& items = loop.list->items;
  const std::int64_t left = std::ssize(items) - loop.index - 1;
  if (name == "index0" || name == "index") return loop.index + (name == "index" ? 1 : 0);
  if (name == "revindex0" || name == "revindex") return left + (name == "revindex" ? 1 : 0);
  if (name == "first" || name == "last") return (name == "first" ? loop.index : left) == 0;
  if (name == "length") return std::ssize(items);
  if (name == "previtem") return loop.index > 0 ? items[loop.index - 1] : Undefined{name};
  if (name == "nextitem") return left > 0 ? items[loop.index + 1] : Undefined{name};
  fail_as_lacking("loop." + name);
}

}  // namespace

Value apply_operator(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "~") return join({to_text(a), to_text(b)}, {});
  if (symbol == "+" && a.is_text()) return add_texts(a.text(), b.text());
  if (symbol == "+" && a.as<List>() != nullptr && b.as<List>() != nullptr)
    return add_lists(*a.as<List>(), *b.as<List>());
  if (symbol == "*" && is_indexed(a)) return repeat(a, b.integer());
  if (symbol == "*" && is_indexed(b)) return repeat(b, a.integer());
  if (symbol == "%" && a.is_text()) fail_as_lacking("formatting with %");
  if (symbol == "**") fail_as_lacking("the operator **");
  if (a.is_whole() && b.is_whole() && symbol != "/") return calculate(symbol, a.integer(), b.integer());
  const double x = a.number();
  const double y = b.number();
  if (symbol == "//" || symbol == "%") fail_as_lacking(std::string(symbol) + " on fractions");
  if (symbol == "/" && y == 0) fail("divides by zero");
  return symbol == "+" ? x + y : symbol == "-" ? x - y : symbol == "/" ? x / y : x * y;
}

bool compare(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==" || symbol == "!=") return equals(a, b) == (symbol == "==");
  if (symbol == "in" || symbol == "not in") return contains(b, a) == (symbol == "in");
  return (symbol.front() == '<' ? is_less(a, b) : is_less(b, a)) || (symbol.back() == '=' && equals(a, b));
}

Value get_attribute(const Value& object, const std::string& name) {
  if (object.is<Undefined>()) fail("asks " + object.description() + " for '" + name + "'");
  if (const Loop* loop = object.as<const Loop>()) return loop_attribute(*loop, name);
  if (has_method(object, name)) return Value::function(std::bind_front(call_method, object, name));
  // transformers hides the methods that would change a dictionary, and with them the entries of their names.
  static const std::set<std::string> hidden{"clear", "pop", "popitem", "setdefault", "update"};
  const Dict* dict = object.as<Dict>();
  const Value* entry = dict != nullptr && (dict->is_namespace || !hidden.contains(name))
                           ? dict->find(std::string_view(name))
                           : nullptr;
  return entry != nullptr ? *entry : Undefined{name};
}

Value get_item(const Value& object, const Value& key) {
  if (object.is<Undefined>()) fail("asks " + object.description() + " for an item");
  if (const Value* entry = mapping_of(object) != nullptr ? mapping_of(object)->find(key) : nullptr)
    return *entry;
  if (const Text* name = key.as<const Text>()) return get_attribute(object, name->bytes);
  if (!key.is_whole() || !is_indexed(object)) return {};
  const std::int64_t length = length_of(object);
  const std::int64_t index = key.integer() < 0 ? key.integer() + length : key.integer();
  if (index < 0 || index >= length) return {};
  return object.as<List>() != nullptr ? object.as<List>()->items[index]
                                      : get_slice(object, index, index + 1, nullptr);
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexed(object)) fail("takes a slice of " + object.description());
  const std::int64_t length = length_of(object);
  const std::int64_t stride =
      step.is<std::nullptr_t>() ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  if (stride == 0) fail("takes a slice with a step of zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const auto place = [&](const Value& bound, bool is_high) {
    if (bound.is<std::nullptr_t>()) return is_high ? low + length : low;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? length : 0), low, low + length);
  };
  const std::int64_t first = place(start, stride < 0);
  const std::int64_t end = place(stop, stride > 0);
  const auto is_inside = [&](std::int64_t i) { return stride > 0 ? i < end : i > end; };
  if (const List* list = object.as<List>()) {
    Values items;
    for (std::int64_t i = first; is_inside(i); i += stride) items.push_back(list->items[i]);
    return make_list(std::move(items), list->kind);
  }
  const Text& text = object.text();
  const std::vector<Character> characters = characters_of(text.bytes);
  if (stride == 1 && is_inside(first)) return text.part(characters[first].begin, characters[end - 1].end);
  Text result = text.part(0, 0);
  for (std::int64_t i = first; is_inside(i); i += stride)
    result.append(text.part(characters[i].begin, characters[i].end));
  return result;
}

}  // namespace gputrain::jinja
