// Reads the keys of the config's `data` section that all kinds of data share, and has the kind read its own.
#include <algorithm>
#include <set>

#include "runtime/config/sections.hpp"
#include "runtime/data/kind.hpp"

namespace gputrain {
namespace {

// Returns nothing for `auto`, which means that it is to be measured from the data.
std::optional<Normalization> read_normalization(const Value& value) {
  if (!value.is(Node::map)) {
    return value.choice<std::optional<Normalization>>(
        {{"auto", std::nullopt}, {"none", Normalization{{0}, {1}}}, {"imagenet", Normalization::imagenet()}});
  }
  value.allow({"mean", "std"});
  Normalization normalization;
  for (const Value& mean : value["mean"].items()) normalization.mean.push_back(mean.number(any_number));
  for (const Value& deviation : value["std"].items())
    normalization.std.push_back(deviation.number({1e-30, 1e30}));
  if (normalization.mean.empty() || normalization.mean.size() != normalization.std.size()) {
    value.fail(
        "needs a mean and a std of the same length\nwrite {mean: [0.5], std: [0.25]}, with one value, or one "
        "per channel");
  }
  return normalization;
}

Keys format_names() {
  std::set<std::string> names;
  for (const auto& [name, kind] : kind_table()) {
    for (const auto& format : kind.formats) names.insert(format.first);
  }
  return {names.begin(), names.end()};
}

void forbid_keys_of_other_formats(const Value& section, const DataSettings& data) {
  if (data.has_tokens)
    forbid_keys(section, {"normalize", "normalize_targets", "augment"}, "the samples are tokens");
  const Keys own = data.keys.all();
  for (const auto& [name, kind] : kind_table()) {
    const bool needs_tokens = kind.gives_tokens != nullptr && !data.has_tokens;
    for (const auto& format : kind.formats) {
      Keys others = format.second.all();
      std::erase_if(others, [&](const std::string& key) { return std::ranges::count(own, key) > 0; });
      forbid_keys(section, others,
                  needs_tokens ? "the samples are not tokens" : "the format is " + data.format);
    }
  }
}

}  // namespace

Keys all_data_keys() {
  std::set<std::string> keys{"format",       "ignore_label",  "val_fraction", "split_seed",
                             "max_left_out", "allow_overlap", "normalize",    "normalize_targets"};
  for (const auto& [name, kind] : kind_table()) {
    for (const auto& format : kind.formats)
      std::ranges::copy(format.second.all(), std::inserter(keys, keys.end()));
  }
  return {keys.begin(), keys.end()};
}

DataSettings read_data(const Value& section, const std::optional<nn::TokenLimits>& model) {
  if (!section.is(Node::map)) section.fail_as_not("a map like {format: idx, path: fashion-mnist}");
  DataSettings data{section["format"].word(format_names())};
  for (const auto& [name, kind] : kind_table())
    data.has_tokens |= kind.formats.contains(data.format) && kind.gives_tokens != nullptr &&
                       kind.gives_tokens(section, data.format, model.has_value());
  const DataKind& kind = kind_of(data.format, data.has_tokens);
  data.keys = kind.formats.at(data.format);
  forbid_keys_of_other_formats(section, data);
  kind.read_keys(section, model, data);
  // `stream`, `skip_unreadable` and `classes` were refused above unless the format lists them.
  if (std::ranges::count(data.keys.changeable, "stream") > 0) data.stream = section["stream"].flag(false);
  if (section.has("skip_unreadable")) data.skip_unreadable = section["skip_unreadable"].integer({0, 1e9});
  if (const Value classes = section["classes"]) data.classes = classes.integer({2, max_classes});

  if (section.has("ignore_label")) data.ignore_label = section["ignore_label"].text();
  data.val_fraction = section["val_fraction"].number(below_one, data.val_fraction);
  data.split_seed = section["split_seed"].integer64(non_negative, 0);
  data.max_left_out = section["max_left_out"].number({0, 1}, data.max_left_out);
  data.allow_overlap = section["allow_overlap"].flag(false);
  if (data.has_tokens) return data;
  data.normalize = read_normalization(section["normalize"]);
  data.normalize_targets = section["normalize_targets"].word({"auto", "none"}, "auto") == "auto";
  return data;
}

}  // namespace gputrain
