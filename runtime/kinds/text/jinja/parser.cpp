// Builds the tree of a template by recursive descent, with Jinja's precedence.
#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/kinds/text/jinja/syntax.hpp"

namespace gputrain::jinja {
namespace {

constexpr int max_syntax_depth = 200;
using Words = std::initializer_list<std::string_view>;

class Parser {
 public:
  Parser(const std::vector<Token>& tokens, int& line) : next_(tokens.data()), line_(line) {}

  Node parse_template() { return parse_block({}); }

 private:
  // Counts the calls that are open, since brackets and blocks nest before their nodes exist.
  struct Nesting {
    explicit Nesting(int& count) : depth(++count) { check_depth(2 * depth); }
    Nesting(const Nesting&) = delete;
    ~Nesting() { --depth; }
    int& depth;
  };

  static void check_depth(int depth) {
    if (depth > max_syntax_depth) fail("is nested deeper than the limit");
  }

  static void adopt(Node& parent, Node child) {
    check_depth(parent.depth = std::max(parent.depth, child.depth + 1));
    parent.children.push_back(std::move(child));
  }

  template <class... Children>
  Node make(Node::Kind kind, std::string_view name = "", Children... children) const {
    Node node{.kind = kind, .name = std::string(name), .line = line_};
    (adopt(node, std::move(children)), ...);
    return node;
  }

  Node constant(Value value) const { return {.value = std::move(value), .line = line_}; }
  Node literal(std::string_view text) const {
    return {.kind = Node::text, .literal = Text(text), .line = line_};
  }

  const Token& take() {
    if (next_->kind == Token::end_of_template) fail("ends within a block");
    line_ = next_->line;
    return *next_++;
  }

  bool at(Words words, int offset = 0) const {
    const Token& token = next_[offset];
    return (token.kind == Token::name || token.kind == Token::symbol) &&
           std::ranges::count(words, token.text) > 0;
  }

  bool skip(std::string_view word) { return at({word}) && (take(), true); }

  [[noreturn]] void fail_expecting(std::string_view wanted) {
    fail("has '" + take().text.substr(0, 40) + "' in place of " + std::string(wanted));
  }

  void expect(std::string_view word) {
    if (!skip(word)) fail_expecting("'" + std::string(word) + "'");
  }

  const std::string& expect(Token::Kind kind) {
    if (next_->kind != kind) fail_expecting(kind == Token::name ? "a name" : "the end of the tag");
    return take().text;
  }

  // Parses what commas separate, up to and including `closer`.
  void parse_until(std::string_view closer, const std::function<void()>& parse_one) {
    while (!skip(closer)) {
      parse_one();
      if (!at({closer})) expect(",");
    }
  }

  // Stops before the first of these words that starts a statement.
  Node parse_block(Words endings) {
    const Nesting nesting(nesting_);
    Node block = make(Node::block);
    while (next_->kind != Token::end_of_template || endings.size() > 0) {
      const Token& token = take();
      if (token.kind == Token::statement && at(endings)) break;
      adopt(block, token.kind == Token::data     ? make(Node::output, "", literal(token.text))
                   : token.kind == Token::output ? make(Node::output, "", parse_tuple())
                                                 : parse_statement());
      if (token.kind != Token::data) expect(Token::end);
    }
    return block;
  }

  // Parses the rest of an opening tag and its block.
  Node parse_body(Words endings) {
    skip(":");
    expect(Token::end);
    return parse_block(endings);
  }

  // Does the same for a block that `break` and `continue` cannot leave, and takes its ending too.
  Node parse_closed_body(std::string_view ending) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    Node body = parse_body({ending});
    is_in_loop_ = was_in_loop;
    take();
    return body;
  }

  Node parse_statement() {
    const std::string& word = expect(Token::name);
    if (word == "if") return parse_if();
    if (word == "for") return parse_for();
    if (word == "set") return parse_set();
    if (word == "macro") return parse_macro();
    if (word == "generation") return make(Node::generation, "", parse_closed_body("endgeneration"));
    if ((word == "break" || word == "continue") && is_in_loop_) return make(Node::jump, word);
    if (word.starts_with("end") || word == "else" || word == "elif" || word == "break" || word == "continue")
      fail("has '" + word + "' out of place");
    fail_as_lacking("the tag '" + word + "'");
  }

  Node parse_if() {
    Node node = make(Node::branches);
    for (std::string_view word = "elif"; word != "endif"; word = take().text) {
      adopt(node, word == "else" ? constant(true) : parse_tuple(false));
      adopt(node, word == "else" ? parse_body({"endif"}) : parse_body({"elif", "else", "endif"}));
    }
    return node;
  }

  Node parse_for() {
    Node node = make(Node::loop, "", parse_target());
    expect("in");
    adopt(node, parse_tuple(false));
    adopt(node, skip("if") ? parse_expression() : constant(true));
    if (skip("recursive")) fail_as_lacking("a recursive loop");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    adopt(node, parse_body({"else", "endfor"}));
    is_in_loop_ = was_in_loop;
    adopt(node, take().text == "else" ? parse_closed_body("endfor") : make(Node::block));
    return node;
  }

  Node parse_set() {
    Node node = make(Node::assignment, "", parse_target());
    if (at({"|"})) fail_as_lacking("a filter on a set block");
    adopt(node, skip("=") ? parse_tuple() : make(Node::capture, "", parse_closed_body("endset")));
    return node;
  }

  Node parse_macro() {
    Node node = make(Node::macro, expect(Token::name));
    expect("(");
    parse_until(")", [&] {
      Node parameter = make(Node::keyword, expect(Token::name));
      if (skip("=")) adopt(parameter, parse_expression());
      adopt(node, std::move(parameter));
    });
    adopt(node, parse_closed_body("endmacro"));
    return node;
  }

  Node parse_target() {
    const Nesting nesting(nesting_);
    Node names = make(Node::tuple);
    do {
      const bool has_brackets = skip("(");
      Node name = has_brackets ? parse_target() : make(Node::variable, expect(Token::name));
      if (has_brackets) expect(")");
      adopt(names, skip(".") ? make(Node::attribute, expect(Token::name), std::move(name)) : std::move(name));
    } while (skip(","));
    return names.children.size() == 1 ? std::move(names.children.front()) : std::move(names);
  }

  Node parse_tuple(bool may_be_conditional = true) {
    const auto parse_one = [&] { return may_be_conditional ? parse_expression() : parse_operation(0); };
    Node first = parse_one();
    if (!at({","})) return first;
    Node tuple = make(Node::tuple, "", std::move(first));
    while (skip(",") && !at({")"}) && next_->kind != Token::end) adopt(tuple, parse_one());
    return tuple;
  }

  Node parse_expression() {
    const Nesting nesting(nesting_);
    Node node = parse_operation(0);
    while (skip("if")) {
      node = make(Node::conditional, "", std::move(node), parse_operation(0));
      if (skip("else")) adopt(node, parse_expression());
    }
    return node;
  }

  // The operators of a higher level bind more tightly. Level 2 has `not` and the comparisons.
  Node parse_operation(int level) {
    static const std::map<std::string, int> levels{{"or", 0}, {"and", 1}, {"+", 3},  {"-", 3}, {"~", 4},
                                                   {"*", 5},  {"/", 5},   {"//", 5}, {"%", 5}, {"**", 6}};
    if (level == 7) return parse_filters(parse_unary());
    if (level == 2) return parse_comparison();
    Node node = parse_operation(level + 1);
    while (at({next_->text}) && levels.contains(next_->text) && levels.at(next_->text) == level) {
      const std::string& symbol = take().text;
      node = make(Node::operation, symbol, std::move(node), parse_operation(level + 1));
    }
    return node;
  }

  Node parse_comparison() {
    if (skip("not")) {
      const Nesting nesting(nesting_);
      return make(Node::negation, "", parse_comparison());
    }
    Node node = make(Node::comparison, "", parse_operation(3));
    while (at({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at({"not"}) && at({"in"}, 1))) {
      const std::string symbol = skip("not") ? "not " + take().text : take().text;
      adopt(node, make(Node::keyword, symbol, parse_operation(3)));
    }
    return node.children.size() == 1 ? std::move(node.children.front()) : std::move(node);
  }

  Node parse_unary() {
    if (!at({"-", "+"})) return parse_postfix(parse_primary());
    const Nesting nesting(nesting_);
    const std::int64_t sign = take().text == "-" ? -1 : 1;
    return make(Node::operation, "sign", constant(sign), parse_unary());
  }

  Node parse_primary() {
    if (skip("(")) {
      Node inner = at({")"}) ? make(Node::tuple) : parse_tuple();
      expect(")");
      return inner;
    }
    if (at({"[", "{"})) return parse_collection();
    if (at({"true", "True", "false", "False"})) return constant(lowercase(take().text) == "true");
    if (skip("none") || skip("None")) return constant(nullptr);
    if (at({"varargs", "kwargs", "caller", "self"})) fail_as_lacking("the name '" + take().text + "'");
    if (next_->kind == Token::name) return make(Node::variable, take().text);
    if (next_->kind == Token::number) return parse_numeral();
    if (next_->kind != Token::string) fail_expecting("a value");
    std::string text;
    while (next_->kind == Token::string) text += take().text;
    return literal(text);
  }

  Node parse_numeral() {
    const std::string& text = take().text;
    if (const auto whole = parse_number<std::int64_t>(text)) return constant(*whole);
    const auto number = parse_number<double>(text);
    if (!number || text.find_first_of(".eE") == std::string::npos) fail_as_lacking("a number beyond 64 bits");
    return constant(*number);
  }

  Node parse_collection() {
    Node node = make(take().text == "[" ? Node::list : Node::dict);
    parse_until(node.kind == Node::list ? "]" : "}", [&] {
      adopt(node, parse_expression());
      if (node.kind == Node::list) return;
      expect(":");
      adopt(node, parse_expression());
    });
    return node;
  }

  Node parse_postfix(Node node) {
    while (at({".", "[", "("})) {
      if (at({"("})) {
        node = with_arguments(make(Node::call, "", std::move(node)));
      } else if (take().text == "[") {
        node = parse_subscript(std::move(node));
      } else {
        node = next_->kind == Token::number ? make(Node::item, "", std::move(node), parse_numeral())
                                            : make(Node::attribute, expect(Token::name), std::move(node));
      }
    }
    return node;
  }

  Node parse_subscript(Node object) {
    const auto parse_bound = [&] { return at({":", "]"}) ? constant(nullptr) : parse_expression(); };
    Node node = make(Node::item, "", std::move(object), parse_bound());
    if (skip(":")) {
      node.kind = Node::slice;
      adopt(node, parse_bound());
      adopt(node, skip(":") ? parse_bound() : constant(nullptr));
    }
    expect("]");
    return node;
  }

  Node with_arguments(Node node) {
    if (!skip("(")) return node;
    parse_until(")", [&] {
      if (at({"*"})) fail_as_lacking("arguments that a star unpacks");
      if (skip("**")) return adopt(node, make(Node::keyword, "", parse_expression()));
      if (next_->kind != Token::name || !at({"="}, 1)) return adopt(node, parse_expression());
      const std::string& name = take().text;
      take();
      adopt(node, make(Node::keyword, name, parse_expression()));
    });
    return node;
  }

  Node parse_filters(Node node) {
    while (at({"|", "is"}))
      node = take().text == "is" ? parse_test(std::move(node))
                                 : with_arguments(make(Node::filter, expect(Token::name), std::move(node)));
    return node;
  }

  // A test may have one argument without brackets, as in `is divisibleby 3`.
  Node parse_test(Node operand) {
    const Nesting nesting(nesting_);
    const bool is_negated = skip("not");
    Node node = make(Node::test, expect(Token::name), std::move(operand));
    const bool has_bare_argument = next_->kind == Token::string || next_->kind == Token::number ||
                                   at({"[", "{"}) ||
                                   (next_->kind == Token::name && !at({"else", "or", "and"}));
    if (has_bare_argument)
      adopt(node, parse_postfix(parse_primary()));
    else
      node = with_arguments(std::move(node));
    return is_negated ? make(Node::negation, "", std::move(node)) : std::move(node);
  }

  const Token* next_;
  int& line_;
  int nesting_ = 0;
  bool is_in_loop_ = false;
};

}  // namespace

Node parse(const std::vector<Token>& tokens, int& line) { return Parser(tokens, line).parse_template(); }

}  // namespace gputrain::jinja
