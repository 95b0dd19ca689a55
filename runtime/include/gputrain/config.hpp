// Config holds a run's settings, which docs/config.md describes. The values are checked when the config is
// used, not when they are set.
#pragma once

#include <gputrain/layers.hpp>

#include <filesystem>
#include <memory>
#include <string>

namespace gputrain {

class Config {
 public:
  // Makes an empty config, to be filled in with `set`.
  Config();
  // Reads a YAML file. Paths in the file are relative to the file's folder.
  static Config load(const std::filesystem::path& file);
  // Parses YAML text. Paths in the text, like paths given to `set`, are relative to the working folder.
  static Config parse(const std::string& yaml);

  // Sets a dotted key, such as "train.epochs", to a value written in YAML. `source` names the change in error
  // messages.
  Config& set(const std::string& key, const std::string& yaml_value, const std::string& source = "");
  // Sets a dotted key to literal text, which is not parsed as YAML.
  Config& set_text(const std::string& key, const std::string& text, const std::string& source = "");

  // Replaces the model's name or list of layers.
  Config& set_layers(const std::vector<Layer>& layers);

  // The parsed YAML is for the library's own use.
  struct Document;
  const Document& document() const { return *document_; }

 private:
  explicit Config(Document document);

  std::shared_ptr<const Document> document_;
};

}  // namespace gputrain
