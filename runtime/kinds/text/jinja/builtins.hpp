// What a template can do with values: operators, attributes, filters and tests. All throw Failure.
#pragma once

#include "runtime/kinds/text/jinja/value.hpp"

namespace gputrain::jinja {

Value apply_operator(std::string_view symbol, const Value& a, const Value& b);
bool compare(std::string_view symbol, const Value& a, const Value& b);

// `object.name` prefers a method to an entry of that name, and `object[key]` prefers the entry.
Value get_attribute(const Value& object, const std::string& name);
Value get_item(const Value& object, const Value& key);
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

// Calls a method of a string or of a dictionary.
Value call_method(const Value& object, const std::string& name, const Arguments& arguments);

Value apply_filter(const std::string& name, const Value& operand, const Arguments& arguments);
bool apply_test(const std::string& name, const Value& operand, const Arguments& arguments);

}  // namespace gputrain::jinja
