// A run's settings, as described in docs/config.md. They are checked when they are used.
#pragma once

#include <gputrain/layers.hpp>

#include <filesystem>
#include <memory>
#include <string>

namespace gputrain {

class Config {
 public:
  // Empty, to be filled in with `set`.
  Config();
  // Paths in it are relative to the file.
  static Config load(const std::filesystem::path& file);
  // Paths in it, and in what is set later, are relative to the working folder.
  static Config parse(const std::string& yaml);

  // `key` is dotted, such as "train.epochs". `source` names the change in error messages.
  Config& set(const std::string& key, const std::string& yaml_value, const std::string& source = "");
  // The same for a value that is text, whatever it looks like.
  Config& set_text(const std::string& key, const std::string& text, const std::string& source = "");

  // In place of the model's name or layers.
  Config& set_layers(const std::vector<Layer>& layers);

  struct Document;
  const Document& document() const { return *document_; }

 private:
  explicit Config(Document document);

  std::shared_ptr<const Document> document_;
};

}  // namespace gputrain
