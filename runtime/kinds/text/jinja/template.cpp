#include "runtime/kinds/text/jinja/template.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <span>

#include "runtime/data/transformed.hpp"
#include "runtime/kinds/text/jinja/builtins.hpp"

namespace gputrain::jinja {
namespace {

// The template, each round of a loop and each call of a macro have variables of their own.
struct Scope {
  std::shared_ptr<Scope> outer;
  std::map<std::string_view, Value> variables;
};

using ScopePointer = std::shared_ptr<Scope>;

ScopePointer scope_within(const ScopePointer& outer) { return std::make_shared<Scope>(Scope{outer}); }

Value make_range(const Arguments& arguments) {
  const Values given = arguments.bind({"", "", ""});
  const bool has_start = !given[1].is<Undefined>();
  const std::int64_t stop = given[has_start ? 1 : 0].integer();
  const Value step = given[2].is<Undefined>() ? std::int64_t{1} : given[2];
  Values items;
  for (std::int64_t i = has_start ? given[0].integer() : 0; step.integer() < 0 ? i > stop : i < stop;
       i = apply_operator("+", i, step).integer()) {
    if (items.size() == 100'000) fail("has a range of more than the limit of 100,000 items");
    items.emplace_back(i);
  }
  return make_list(std::move(items), List::range);
}

Dict dict_of(const Arguments& arguments) {
  Dict dict;
  for (const Value& source : arguments.positional) {
    for (const Value& pair :
         items_of(mapping_of(source) != nullptr ? call_method(source, "items", {}) : source))
      dict.set(get_item(pair, std::int64_t{0}), get_item(pair, std::int64_t{1}));
  }
  for (const auto& [name, value] : arguments.named) dict.set(Text(name), value);
  return dict;
}

Value format_date(const std::string& date, const Arguments& arguments) {
  const std::string format = arguments.bind({"format"}).front().text().bytes;
  std::tm time{};
  strptime(date.c_str(), "%Y-%m-%d", &time);
  std::array<char, 1024> text{};
  return Text(std::string_view(text.data(), std::strftime(text.data(), text.size(), format.c_str(), &time)));
}

class Renderer {
 public:
  Renderer(const Dict& variables, const std::string& date, int& line)
      : variables_(variables), date_(date), line_(line) {}
  Renderer(const Renderer&) = delete;
  // A namespace may hold itself, and would then never be freed.
  ~Renderer() {
    for (const auto& name_space : namespaces_) name_space->entries.clear();
  }

  Text capture(const Node& block, const ScopePointer& outer) {
    Text output;
    run(block, scope_within(outer), output);
    return output;
  }

 private:
  enum class Flow { goes_on, breaks, continues };

  // Charges for one node, and counts the depth, which macros can raise without end.
  struct Visit {
    Visit(Renderer& renderer, const Node& node) : depth(renderer.depth_) {
      renderer.line_ = node.line;
      Budget::spend(1 + node.name.size() / 8);
      if (++depth > 500) fail("is nested deeper than the limit");
    }
    Visit(const Visit&) = delete;
    ~Visit() { --depth; }
    int& depth;
  };

  Flow run(const Node& node, const ScopePointer& scope, Text& output) {
    const Visit visit(*this, node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Node::block:
        for (const Node& statement : parts) {
          if (const Flow flow = run(statement, scope, output); flow != Flow::goes_on) return flow;
        }
        break;
      case Node::branches:
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(parts[i], scope).is_true()) return run(parts[i + 1], scope, output);
        }
        break;
      case Node::output:
        if (const Value value = evaluate(parts[0], scope); value.is_text())
          output.append(value.text());
        else
          output.append(to_text(value));
        break;
      case Node::loop:
        run_loop(node, scope, output);
        break;
      case Node::assignment:
        assign(parts[0], evaluate(parts[1], scope), scope);
        break;
      case Node::macro:
        scope->variables[node.name] = make_macro(node, scope);
        break;
      case Node::generation:
        output.append(as_generated(capture(parts[0], scope)));
        break;
      default:
        return node.name == "break" ? Flow::breaks : Flow::continues;
    }
    return Flow::goes_on;
  }

  static Text as_generated(Text text) {
    for (Origin& origin : text.origins) origin |= generated_flag;
    if (text.size() > 0) text.origins.front() |= starts_block_flag;
    return text;
  }

  void run_loop(const Node& node, const ScopePointer& outer, Text& output) {
    const auto scope_for = [&](const Value& item) {
      ScopePointer scope = scope_within(outer);
      assign(node.children[0], item, scope);
      return scope;
    };
    Values items = items_of(evaluate(node.children[1], outer));
    if (const Node& condition = node.children[2]; !condition.value.is_true())
      std::erase_if(items,
                    [&](const Value& item) { return !evaluate(condition, scope_for(item)).is_true(); });
    const auto list = std::get<std::shared_ptr<List>>(make_list(std::move(items)).held);
    // As in Jinja, the block after `else` runs unless a round has reached its end.
    bool has_finished_a_round = false;
    for (std::int64_t i = 0; i < std::ssize(list->items); ++i) {
      const ScopePointer scope = scope_for(list->items[i]);
      scope->variables["loop"] = std::make_shared<const Loop>(Loop{list, i});
      const Flow flow = run(node.children[3], scope, output);
      if (flow == Flow::breaks) break;
      has_finished_a_round |= flow == Flow::goes_on;
    }
    if (!has_finished_a_round) run(node.children[4], scope_within(outer), output);
  }

  void assign(const Node& target, const Value& value, const ScopePointer& scope) {
    if (target.kind == Node::variable) {
      scope->variables[target.name] = value;
    } else if (target.kind == Node::attribute) {
      const Value object = evaluate(target.children[0], scope);
      if (object.as<Dict>() == nullptr || mapping_of(object) != nullptr)
        fail("sets an attribute of " + object.description() + ", which is no namespace");
      object.as<Dict>()->set(Text(target.name), value);
    } else {
      const Values items = items_of(value);
      if (items.size() != target.children.size())
        fail(fmt::format("unpacks {} values into {} names", items.size(), target.children.size()));
      for (std::size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i], scope);
    }
  }

  Value make_macro(const Node& node, const ScopePointer& defining) {
    return Value::function([this, &node, home = std::weak_ptr(defining)](const Arguments& arguments) {
      if (home.expired()) fail_as_lacking("a macro outside the block that defines it");
      const std::span parameters(node.children.data(), node.children.size() - 1);
      const auto given = arguments.match(transformed(parameters, [](const Node& one) { return one.name; }));
      const ScopePointer scope = scope_within(home.lock());
      for (std::size_t i = 0; i < parameters.size(); ++i)
        scope->variables[parameters[i].name] = given[i].value_or(Undefined{parameters[i].name});
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        if (!given[i] && !parameters[i].children.empty())
          scope->variables[parameters[i].name] = evaluate(parameters[i].children[0], scope);
      }
      return capture(node.children.back(), scope);
    });
  }

  Value look_up(const std::string& name, const ScopePointer& innermost) {
    for (const Scope* scope = innermost.get(); scope != nullptr; scope = scope->outer.get()) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end())
        return found->second;
    }
    if (const Value* given = variables_.find(std::string_view(name))) return *given;
    if (name == "range") return Value::function(make_range);
    if (name == "strftime_now") return Value::function(std::bind_front(format_date, date_));
    if (name == "dict")
      return Value::function([](const Arguments& given) { return make_dict(dict_of(given).entries); });
    if (name == "namespace")
      return Value::function([this](const Arguments& given) {
        Budget::spend(8);
        return namespaces_.emplace_back(std::make_shared<Dict>(Dict{dict_of(given).entries, true}));
      });
    if (name == "raise_exception")
      return Value::function(
          [](const Arguments& given) -> Value { throw Raised(to_text(given.bind({"message"})[0]).bytes); });
    return Undefined{name};
  }

  // Evaluates the children of a call, a filter or a test, apart from the first.
  Arguments arguments_of(const Node& node, const ScopePointer& scope) {
    Arguments arguments;
    for (const Node& child : std::span(node.children).subspan(1)) {
      if (child.kind != Node::keyword) {
        arguments.positional.push_back(evaluate(child, scope));
      } else if (const Value value = evaluate(child.children[0], scope); !child.name.empty()) {
        arguments.named.emplace_back(child.name, value);
      } else {
        for (const auto& [key, entry] : dict_of({{value}}).entries)
          arguments.named.emplace_back(to_text(key).bytes, entry);
      }
    }
    return arguments;
  }

  Value make_collection(const Node& node, const ScopePointer& scope) {
    Values items = transformed(node.children, [&](const Node& child) { return evaluate(child, scope); });
    if (node.kind != Node::dict)
      return make_list(std::move(items), node.kind == Node::list ? List::list : List::tuple);
    Dict dict;
    for (std::size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
    return make_dict(std::move(dict.entries));
  }

  Value evaluate(const Node& node, const ScopePointer& scope) {
    const Visit visit(*this, node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Node::constant:
        return node.value;
      // This pointer owns nothing, so threads do not contend for a count of its users.
      case Node::text:
        return std::shared_ptr<const Text>(std::shared_ptr<void>(), &node.literal);
      case Node::variable:
        return look_up(node.name, scope);
      case Node::list:
      case Node::tuple:
      case Node::dict:
        return make_collection(node, scope);
      case Node::capture:
        return capture(parts[0], scope);
      case Node::conditional:
        if (evaluate(parts[1], scope).is_true()) return evaluate(parts[0], scope);
        return parts.size() > 2 ? evaluate(parts[2], scope) : Value();
      default:
        return apply(node, evaluate(parts[0], scope), scope);
    }
  }

  // Evaluates a node whose first child has the value `first`.
  Value apply(const Node& node, Value first, const ScopePointer& scope) {
    const auto child = [&](std::size_t index) { return evaluate(node.children[index], scope); };
    switch (node.kind) {
      case Node::attribute:
        return get_attribute(first, node.name);
      case Node::item:
        return get_item(first, child(1));
      case Node::slice:
        return get_slice(first, child(1), child(2), child(3));
      case Node::filter:
        return apply_filter(node.name, first, arguments_of(node, scope));
      case Node::test:
        return apply_test(node.name, first, arguments_of(node, scope));
      case Node::negation:
        return !first.is_true();
      case Node::call:
        if (first.as<const Function>() == nullptr) fail("calls " + first.description());
        return (*first.as<const Function>())(arguments_of(node, scope));
      case Node::comparison:
        for (const Node& next : std::span(node.children).subspan(1)) {
          const Value left = std::exchange(first, evaluate(next.children[0], scope));
          if (!compare(next.name, left, first)) return false;
        }
        return true;
      default:
        if (node.name == "and" || node.name == "or")
          return first.is_true() == (node.name == "or") ? first : child(1);
        return apply_operator(node.name, first, child(1));
    }
  }

  const Dict& variables_;
  const std::string& date_;
  int& line_;
  int depth_ = 0;
  std::vector<std::shared_ptr<Dict>> namespaces_;
};

bool has_generation(const Node& node) {
  return node.kind == Node::generation || std::ranges::any_of(node.children, has_generation);
}

template <class Work>
auto naming_the_line(const Work& work) {
  int line = 1;
  try {
    return work(line);
  } catch (const Failure& failure) {
    throw Failure(fmt::format("line {} {}", line, failure.what()));
  }
}

}  // namespace

Template::Template(std::string_view source)
    : root_(naming_the_line([&](int& line) { return parse(scan(source, line), line); })),
      marks_generation_(has_generation(root_)) {}

Text Template::render(const Dict& variables, std::size_t input_bytes, const std::string& date) const {
  return naming_the_line([&](int& line) {
    const Budget budget(input_bytes);
    return Renderer(variables, date, line).capture(root_, nullptr);
  });
}

}  // namespace gputrain::jinja
