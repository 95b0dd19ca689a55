// Parses a template into a tree, with white space treated as transformers asks Jinja to treat it.
#pragma once

#include "runtime/kinds/text/jinja/value.hpp"

namespace gputrain::jinja {

struct Token {
  // `data` is text outside tags. `output` and `statement` open a tag, and `end` closes one.
  enum Kind { data, output, statement, end, name, string, number, symbol, end_of_template };

  Kind kind = end_of_template;
  std::string text;
  int line = 0;
};

struct Node {
  // The comments list the children.
  enum Kind {
    constant,
    text,
    variable,
    list,
    tuple,
    dict,         // Keys and values in turn.
    attribute,    // The object.
    item,         // The object and the key.
    slice,        // The object, the start, the stop and the step.
    call,         // The function, and then its arguments.
    filter,       // The operand, and then the arguments.
    test,         // The operand, and then the arguments.
    keyword,      // The value of a named argument, or any default of a macro's parameter. That of `**` has no
                  // name.
    negation,     // The operand of `not`.
    operation,    // Both operands.
    comparison,   // The first operand, and then a keyword for each operator with its right operand.
    conditional,  // The value, the condition, and any alternative.
    capture,      // A block, whose text is the value.
    block,        // Statements.
    output,       // An expression.
    branches,     // Conditions and blocks in turn.
    loop,         // The target, the items, the condition, the block, and the block for no items.
    assignment,   // The target and the value.
    macro,        // A keyword for each parameter, and then the block.
    generation,   // A block.
    jump          // It is `break` or `continue`.
  };

  Kind kind = constant;
  std::string name;  // Of a variable, an attribute, a filter, a test, a macro or an operator.
  std::vector<Node> children;
  Value value;
  Text literal;
  int line = 0, depth = 0;
};

// Both throw Failure, after setting `line` to where it arose.
std::vector<Token> scan(std::string_view source, int& line);
Node parse(const std::vector<Token>& tokens, int& line);

}  // namespace gputrain::jinja
