// Loads plugins, and turns their layers and losses into those of nn/, which need them to stay loaded.
#include "runtime/plugins/plugins.hpp"

#include <fmt/format.h>
#include <gputrain/plugin.hpp>

#include <algorithm>
#include <regex>
#include <set>

#include "nn/graph/plugin_call.hpp"
#include "nn/layers/options.hpp"
#include "nn/objectives/sample_loss.hpp"
#include "nn/passes/differentiate.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/os/shared_library.hpp"

namespace gputrain {
namespace {

using Locate = nn::PluginCall::Locate;

plugin::Shape for_plugin(const nn::Shape& shape) { return {shape.n, shape.h, shape.w, shape.c}; }

// Returns a kernel that calls `function` with what `operands` makes, or nothing if there is no function.
template <class Call, class Operands>
nn::PluginCall::Kernel kernel_of(void (*function)(const Call&), const Operands& operands) {
  if (function == nullptr) return nullptr;
  return [=](const Locate& locate, void* stream) { function(operands.call(locate, stream)); };
}

struct LayerOperands {
  plugin::Options options;
  nn::Tensor x, y, dy, dx;
  std::vector<nn::Tensor> parameters, dparameters;

  plugin::LayerCall call(const Locate& locate, void* stream) const {
    const auto at = [&](const nn::Tensor& tensor) { return static_cast<float*>(locate(tensor)); };
    plugin::LayerCall result{
        for_plugin(x.shape), for_plugin(y.shape), options, at(x), {}, at(y), at(dy), at(dx), {}, stream};
    std::ranges::transform(parameters, std::back_inserter(result.parameters), at);
    std::ranges::transform(dparameters, std::back_inserter(result.dparameters), at);
    return result;
  }
};

struct LossOperands {
  nn::Tensor output, targets, losses, gradient;

  plugin::LossCall call(const Locate& locate, void* stream) const {
    const auto at = [&](const nn::Tensor& tensor) { return static_cast<float*>(locate(tensor)); };
    const bool has_labels = targets.type == nn::DType::i32;
    return {for_plugin(output.shape),
            at(output),
            has_labels ? static_cast<const int*>(locate(targets)) : nullptr,
            has_labels ? nullptr : at(targets),
            at(losses),
            at(gradient),
            stream};
  }
};

std::vector<nn::Tensor> followed_by(std::vector<nn::Tensor> tensors, const std::vector<nn::Tensor>& more) {
  tensors.insert(tensors.end(), more.begin(), more.end());
  return tensors;
}

void emit_backward(const plugin::Layer& layer, LayerOperands operands, nn::Backward& backward) {
  operands.dy = backward.grad(operands.y);
  operands.dx = backward.new_grad_or_scratch(operands.x);
  for (const nn::Tensor& parameter : operands.parameters)
    operands.dparameters.push_back(backward.new_grad_or_scratch(parameter));
  backward.emit(nn::PluginCall{layer.name,
                               {followed_by({operands.x, operands.y, operands.dy}, operands.parameters),
                                followed_by({operands.dx}, operands.dparameters)},
                               kernel_of(layer.cpu.backward, operands),
                               kernel_of(layer.cuda.backward, operands)});
}

plugin::Description describe_layer(const plugin::Layer& layer, const nn::Shape& input,
                                   const plugin::Options& options, const nn::Builder& builder) try {
  plugin::Description description = layer.describe(for_plugin(input), options);
  const plugin::Shape& output = description.output;
  if (output.n != input.n || std::min({output.h, output.w, output.c}) < 1)
    throw std::invalid_argument("its output must keep the number of samples, and cannot be empty");
  return description;
} catch (const std::exception& error) {
  builder.fail(layer.name + " refuses its input or options: " + error.what());
}

// The values lie in memory as files have them.
nn::Tensor declare_parameter(const plugin::Parameter& parameter, nn::Builder& builder) {
  double size = 1;
  for (const int side : parameter.shape) size *= std::max(side, 0);
  if (size == 0)
    builder.fail("the plugin's parameter " + parameter.name + " is empty\ncheck the layer's options");
  builder.check_sample_size(size);
  using nn::Initializer;
  return builder.parameter({parameter.name,
                            parameter.name == "bias" ? nn::Role::bias : nn::Role::weight,
                            nn::vector_shape(static_cast<int>(size)),
                            {parameter.shape.begin(), parameter.shape.end()},
                            parameter.spread != 0 ? Initializer{Initializer::uniform, parameter.spread}
                                                  : Initializer{Initializer::constant, parameter.constant}});
}

nn::Tensor converted(nn::Builder& builder, const nn::Tensor& x, nn::DType type) {
  if (x.type == type) return x;
  const nn::Tensor y = builder.new_tensor(x.shape, type);
  builder.emit(nn::Convert{x, y});
  return y;
}

// A plugin's kernels compute in f32, whatever the precision of the rest.
nn::Layer read_plugin_layer(const plugin::Layer& layer, nn::LayerOptions& options) {
  std::vector<std::string> keys;
  for (const auto& option : layer.options) keys.push_back(option.first);
  keys.empty() ? options.allow_none() : options.allow(keys, keys.size() == 1 ? keys.front() : "");
  plugin::Options chosen;
  for (const auto& [key, fallback] : layer.options)
    chosen[key] = options.number(key, {-1e30, 1e30}, fallback);
  return {layer.name, [&layer, chosen](nn::Builder& builder, const nn::Value& input) -> nn::Value {
            const nn::Tensor x = builder.materialize_flatten(input);
            const auto [output, parameters] = describe_layer(layer, x.shape, chosen, builder);
            LayerOperands operands{
                chosen, converted(builder, x, nn::DType::f32),
                builder.new_tensor({output.n, output.h, output.w, output.c}, nn::DType::f32)};
            for (const plugin::Parameter& parameter : parameters)
              operands.parameters.push_back(declare_parameter(parameter, builder));
            builder.emit(nn::PluginCall{
                layer.name,
                {followed_by({operands.x}, operands.parameters), {operands.y}},
                kernel_of(layer.cpu.forward, operands),
                kernel_of(layer.cuda.forward, operands),
                [&layer, operands](nn::Backward& backward) { emit_backward(layer, operands, backward); }});
            const bool becomes_image = input.is_flat() && operands.y.shape.is_spatial();
            return {converted(builder, operands.y, x.type), becomes_image ? nn::Form::image : input.form};
          }};
}

nn::SampleLoss as_sample_loss(const plugin::Loss& loss) {
  return [&loss](const nn::Tensor& output, const nn::Tensor& targets, const nn::Tensor& losses,
                 const nn::Tensor& gradient) {
    const LossOperands operands{output, targets, losses, gradient};
    return nn::PluginCall{loss.name,
                          {{output, targets}, {losses, gradient}},
                          kernel_of(loss.cpu, operands),
                          kernel_of(loss.cuda, operands)};
  };
}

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
