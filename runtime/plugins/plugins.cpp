#include "runtime/plugins/plugins.hpp"

#include <fmt/ranges.h>

#include <regex>
#include <set>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/os/shared_library.hpp"
#include "runtime/plugins/plugin_ops.hpp"

namespace gputrain {
namespace {

const plugin::Plugin& load_plugin(const Value& entry) {
  const fs::path file = entry.path();
  const SharedLibrary library(file.c_str());
  if (!library)
    entry.fail(fmt::format(
        "names a plugin that cannot be loaded: {}\ncheck the path, and that it was built for this machine",
        printable(dlerror())));
  auto* describe = library.function<const plugin::Plugin*()>("gputrain_plugin_1");
  if (describe == nullptr)
    entry.fail(
        fmt::format("names {}, which is no plugin for this gputrain, since it lacks gputrain_plugin_1\nbuild "
                    "it against this version's gputrain/plugin.hpp",
                    printable(file.string())));
  return *describe();
}

void add_plugin(const plugin::Plugin& plugin, const Value& entry, Plugins& plugins,
                std::set<std::string>& taken_losses) {
  const auto require = [&](bool holds, const std::string& name, const char* problem) {
    if (!holds)
      entry.fail(fmt::format("names the plugin {}, whose '{}' {}\nchange the plugin, or leave it out",
                             printable(plugin.name), printable(name), problem));
  };
  static const std::regex word("[a-z][a-z0-9_]*");
  static const std::regex label("[^ ,]+");
  for (const std::string& text : {plugin.name, plugin.version})
    require(std::regex_match(text, label), text, "is empty, or has a space or a comma");
  const auto check = [&](const std::string& name, bool is_taken, bool is_complete) {
    require(std::regex_match(name, word), name, "is not a name in snake case");
    require(!is_taken, name, "has a name that is taken");
    require(is_complete, name, "lacks a function for the CPU");
  };
  for (const plugin::Layer& layer : plugin.layers) {
    check(layer.name, plugins.layers.contains(layer.name),
          layer.describe != nullptr && layer.cpu.forward != nullptr && layer.cpu.backward != nullptr);
    plugins.layers.add(layer.name,
                       [&layer](nn::LayerOptions& options) { return read_plugin_layer(layer, options); });
  }
  // These are in the order of plugin::Loss::Targets.
  constexpr std::array kinds{nn::TargetKind::classes, nn::TargetKind::labels, nn::TargetKind::values};
  for (const plugin::Loss& loss : plugin.losses) {
    check(loss.name, !taken_losses.insert(loss.name).second, loss.cpu != nullptr);
    plugins.objectives.replace(loss.name,
                               objective_of(loss.name, kinds.at(loss.targets), as_sample_loss(loss)));
  }
}

void check_required(const Value& required, const std::map<std::string, std::string>& versions) {
  for (const std::string& item : split(required.text(), ',')) {
    const std::vector<std::string> parts = split(trimmed(item), ' ');
    const auto loaded = versions.find(parts.front());
    if (loaded == versions.end())
      required.fail(
          fmt::format("the plugin {}, and a run folder or weights file never loads one\nname its library, "
                      "with --set model.plugins=PATH",
                      printable(trimmed(item))));
    if (parts.size() > 1 && loaded->second != parts.back())
      required.fail(
          fmt::format("the plugin {}, and model.plugins has its version {}\nname a library of that version",
                      printable(trimmed(item)), printable(loaded->second)));
  }
}

}  // namespace

Plugins::Plugins(const Value& model) {
  Resolved unused;
  const Value section = model.recorded_in(unused);
  std::map<std::string, std::string> versions;
  // The plugin interface reserves only these names. A plugin's loss replaces any other built-in one, so that
  // a new objective breaks no plugin.
  std::set<std::string> taken_losses{"cross_entropy", "bce", "mse", "l1", "dice"};
  for (const Value& entry : section.has("plugins") ? section["plugins"].items() : std::vector<Value>()) {
    const plugin::Plugin& plugin = load_plugin(entry);
    files.push_back(entry.path());
    add_plugin(plugin, entry, *this, taken_losses);
    versions[plugin.name] = plugin.version;
  }
  for (const auto& [name, version] : versions)
    names += fmt::format("{}{} {}", names.empty() ? "" : ", ", name, version);
  if (section.has("requires")) check_required(section["requires"], versions);
}

std::vector<fs::path> plugins_of(const Config& config) {
  Resolved unused;
  return Plugins(Value(config.document().root, unused)["model"]).files;
}

Config with_plugins(Config found, const std::vector<fs::path>& named) {
  return found.set("model.plugins", json_text(std::vector<std::string>(named.begin(), named.end())));
}

}  // namespace gputrain
