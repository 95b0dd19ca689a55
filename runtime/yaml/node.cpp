#include "runtime/yaml/node.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

constexpr int max_depth = 64;

// Converts yaml-cpp's tree to Nodes, expanding aliases within the limits above.
class NodeConverter {
 public:
  explicit NodeConverter(const YamlSource& source) : source_(source) {}

  std::string describe_position(const YAML::Mark& mark) const {
    return source_.has_lines && !mark.is_null() ? fmt::format("{}:{}", source_.name, mark.line + 1)
                                                : source_.name;
  }

  Node convert(const YAML::Node& yaml, int depth) {
    Node node{.origin = describe_position(yaml.Mark()), .folder = source_.folder};
    text_bytes_ += yaml.IsScalar() ? yaml.Scalar().size() : 0;
    if (++values_ > max_yaml_values || depth > max_depth || text_bytes_ > 4 * max_yaml_bytes) {
      throw InputError(
          fmt::format("{}: this expands past the limit of {} values, {} levels or 4 MiB of text\nlook for "
                      "aliases (*name) that repeat each other",
                      node.origin, max_yaml_values, max_depth));
    }
    if (yaml.IsScalar()) {
      node.kind = Node::scalar;
      node.text = yaml.Scalar();
      node.quoted = yaml.Tag() != "?";
    } else if (yaml.IsSequence()) {
      node.kind = Node::list;
      for (const auto& item : yaml) node.children.push_back(convert(item, depth + 1));
    } else if (yaml.IsMap()) {
      node.kind = Node::map;
      for (const auto& entry : yaml)
        add_entry(node, convert(entry.first, depth + 1), convert(entry.second, depth + 1));
    }
    return node;
  }

 private:
  static void add_entry(Node& map, const Node& key, Node value) {
    if (key.kind != Node::scalar)
      throw InputError(key.origin + ": a key must be a plain word\nwrite `key: value`");
    if (const Node* earlier = map.find(key.text)) {
      throw InputError(fmt::format("{}: '{}' is given twice, first at {}\nkeep one of them", key.origin,
                                   key.text, earlier->origin));
    }
    value.key = key.text;
    value.origin = key.origin;
    map.children.push_back(std::move(value));
  }

  const YamlSource& source_;
  int values_ = 0;
  std::size_t text_bytes_ = 0;
};

struct NullEventHandler : YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Style = YAML::EmitterStyle::value;

  void OnDocumentStart(Mark /*at*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(Mark /*at*/, YAML::anchor_t /*anchor*/) override {}
  void OnAlias(Mark /*at*/, YAML::anchor_t /*anchor*/) override {}
  void OnScalar(Mark /*at*/, Text /*tag*/, YAML::anchor_t /*anchor*/, Text /*value*/) override {}
  void OnSequenceStart(Mark /*at*/, Text /*tag*/, YAML::anchor_t /*anchor*/, Style /*style*/) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark /*at*/, Text /*tag*/, YAML::anchor_t /*anchor*/, Style /*style*/) override {}
  void OnMapEnd() override {}
};

// Throws if the text has too many documents. In some texts, such as a lone comma, yaml-cpp finds empty
// documents without end, and LoadAll would never return.
void check_document_count(const std::string& text) {
  constexpr int max_documents = 100;
  std::istringstream input(text);
  YAML::Parser parser(input);
  NullEventHandler handler;
  for (int documents = 0; parser.HandleNextDocument(handler);) {
    if (++documents > max_documents)
      throw YAML::ParserException(YAML::Mark::null_mark(), "a stray comma, or too many documents");
  }
}

}  // namespace

const Node* Node::find(const std::string& child_key) const {
  const auto child = std::ranges::find(children, child_key, &Node::key);
  return kind == map && child != children.end() ? &*child : nullptr;
}

void Node::expand_name() {
  if (kind != scalar) return;
  Node name = *this;
  name.key = "name";
  kind = map;
  children = {name};
}

Node parse_yaml(std::string text, const YamlSource& source) {
  if (text.find('\n') == std::string::npos)
    std::ranges::replace(text, '\r', '\n');  // yaml-cpp does not accept a lone CR as a line break.
  NodeConverter converter(source);
  try {
    check_document_count(text);
    std::vector<Node> documents;
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) documents.push_back(converter.convert(document, 0));
    }
    if (documents.size() > 1)
      throw InputError(documents[1].origin +
                       ": a second YAML document starts here\nremove the `---` line before it");
    return documents.empty() ? Node{.origin = source.name} : documents.front();
  } catch (const YAML::Exception& error) {
    throw InputError(
        fmt::format("{}: this is not valid YAML: {}\nindent with spaces, not tabs, and quote text that holds "
                    "`: ` or starts with a symbol{}",
                    converter.describe_position(error.mark), printable(error.msg),
                    text.find("\xc2\xa0") != std::string::npos
                        ? "\nit has a no-break space, as text from web pages does: retype that"
                        : ""));
  }
}

// NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth
std::multimap<std::string, fs::path> absolute_paths(const Node& node, const std::string& key) {
  std::multimap<std::string, fs::path> paths;
  if (node.text.starts_with('/') && node.text.size() > 1) paths.emplace(key, node.text);
  for (const Node& child : node.children)
    paths.merge(absolute_paths(child, child.key.empty() ? key : key + "." + child.key));
  return paths;
}

}  // namespace gputrain
