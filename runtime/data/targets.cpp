#include "runtime/data/targets.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nn/graph/builder.hpp"
#include "runtime/base/text.hpp"
#include "runtime/formats/csv_file.hpp"

namespace gputrain {
namespace {

// Throws an InputError that ends with `problem` for the first target value that is not valid.
template <class IsValid>
void check_each(const SampleView& targets, const std::string& problem, IsValid is_valid) {
  for (std::int64_t sample = 0; sample < targets.array().samples(); ++sample) {
    for (std::int64_t element = 0; element < targets.shape().size(); ++element) {
      const double value = targets.at(sample, element);
      if (!targets.is_ignored(value) && !is_valid(value))
        throw InputError(
            fmt::format("{}: sample {} has the target {}, {}", targets.array().name, sample, value, problem));
    }
  }
}

// `limit` tells the user where the number of classes came from.
void check_labels(const SampleView& labels, int classes, const std::string& limit) {
  check_each(labels,
             "which is not a class label\ncross_entropy needs whole numbers from 0; for other targets set "
             "train.loss to mse, l1 or bce; if it means unlabelled, name it as data.ignore_label",
             [](double label) { return label >= 0 && label == std::floor(label); });
  check_each(labels,
             fmt::format("a label that is out of range\n{}, so labels run from 0 to {}; if it means "
                         "unlabelled, name it as data.ignore_label",
                         limit, classes - 1),
             [&](double label) { return label < classes; });
}

void check_probabilities(const SampleView& targets) {
  const int classes = targets.shape().c;
  double sum = 0;
  int seen = 0;
  check_each(targets,
             "in a row that is not probabilities\ncross_entropy takes one label, or one probability per "
             "class adding up to 1; for several labels at once use bce",
             [&](double value) {
               sum = (seen % classes == 0 ? 0 : sum) + value;
               return value >= 0 && (++seen % classes != 0 || std::abs(sum - 1) < 0.02);
             });
}

// Returns the number of outputs that the model would have for this many classes. If the model fixes a smaller
// number, as `linear: 10` does, a label of 12 is reported as a wrong label, which is more likely than a wrong
// model.
int output_width(const Settings& settings, const nn::DataLayout& layout, int classes) {
  nn::Graph graph;
  nn::ParameterStore store(graph, nn::DType::f32);
  const nn::TraceOptions options{
      .training = false, .output = layout.target.with_channels(classes), .must_fit_targets = false};
  try {
    const nn::Shape output =
        trace(graph, store, settings.model.network, graph.add(layout.input, nn::DType::f32), options)
            .output.shape;
    return output.h == layout.target.h && output.w == layout.target.w ? output.c : classes;
  } catch (const nn::ModelError& error) {
    settings.refuse(error);
  }
}

// Annotation tools mark unlabelled samples and pixels with a value far above the classes.
void check_not_a_marker(const SampleView& labels, double largest, double second_largest) {
  constexpr std::array markers{99.0, 255.0, 999.0, 9999.0, 65535.0};
  if (std::ranges::count(markers, largest) == 0 || second_largest > 0.8 * largest) return;
  if (second_largest <= 0)
    throw InputError(
        fmt::format("{0} has only the labels 0 and {1}\ndivide them by {1} to get two classes; "
                    "data.ignore_label would leave only one",
                    labels.array().name, largest));
  throw InputError(
      fmt::format("{0} has the label {1}, and no other above {2}\nif it means unlabelled, set "
                  "data.ignore_label to {1}; if it is a "
                  "class, number the classes from 0, or set data.classes to {3}",
                  labels.array().name, largest, second_largest, largest + 1));
}

// Works out the number of classes, checks the labels against it, and sets the layout's output.
void describe_labels(const Settings& settings, const DataRequest& request, const Encoding& encoding,
                     const SampleView& train, const SampleView* val, nn::DataLayout& layout) {
  check_labels(train, max_classes, fmt::format("the limit is {} classes", max_classes));
  double largest = 0;
  double second_largest = 0;
  for (std::int64_t i = 0; i < train.array().size(); ++i) {
    const double label = train.array().at(i);
    if (train.is_ignored(label) || label == largest) continue;
    second_largest = std::max(second_largest, std::min(label, largest));
    largest = std::max(largest, label);
  }
  int classes = settings.data.classes.value_or(
      std::max({2, static_cast<int>(largest) + 1, static_cast<int>(encoding.class_names.size())}));
  std::string limit =
      settings.data.classes
          ? fmt::format("data.classes is {}", classes)
          : fmt::format("unless data.classes says more, the training set has {} classes", classes);
  const bool is_inferred = !settings.data.classes && encoding.class_names.empty();
  if (const int width = is_inferred ? output_width(settings, layout, classes) : classes;
      width < classes && width > 1) {
    classes = width;
    limit = fmt::format("the model has {} outputs, where `auto` would fit the data", width);
  }
  check_labels(train, classes, limit);
  if (is_inferred && encoding.rules != DataRules::original)
    check_not_a_marker(train, largest, second_largest);
  if (is_inferred && request.starts_a_run() && layout.target.size() == 1) {
    std::map<double, std::int64_t> counts;
    for (std::int64_t i = 0; i < train.array().size(); ++i) {
      if (const double label = train.array().at(i); !train.is_ignored(label)) ++counts[label];
    }
    check_not_quantities(settings, counts, train.array().name);
  }
  if (val != nullptr) check_labels(*val, classes, limit);
  layout.target_type = nn::DType::i32;
  layout.output = layout.target.with_channels(classes);
}

}  // namespace

IgnoredTargets ignored_targets(const Settings& settings, const nn::Shape& target) {
  const bool has_classes = settings.train.objective.targets == nn::TargetKind::classes;
  IgnoredTargets ignored{has_classes && target.c == 1};
  // A table's classes have names, and its reader leaves the rows of an ignored one out.
  const bool has_names =
      !settings.data.table.targets.empty() && !target.is_spatial() && ignored.are_class_labels;
  if (!settings.data.ignore_label || has_names) return ignored;
  ignored.stated = parse_number<double>(*settings.data.ignore_label);
  if (!ignored.stated)
    settings.refuse("data.ignore_label", "must be a number, as these labels are\nwrite it like 255");
  if (has_classes && !ignored.are_class_labels)
    settings.refuse("data.ignore_label", "applies to labels, and these targets are probabilities\nremove it");
  return ignored;
}

std::string note_on_absent_label(const Settings& settings, const std::vector<std::string>& classes,
                                 const std::string& absence) {
  const std::string& label = settings.data.ignore_label.value();
  const std::string problem = fmt::format("is '{}', which {}", printable(label), absence);
  const std::string suggestion = did_you_mean(label, classes, "");
  if (!suggestion.empty() && !parse_number<double>(label) && label.size() > 2)
    settings.refuse("data.ignore_label", fmt::format("{}\n{} if not, remove the key", problem, suggestion));
  return fmt::format("data.ignore_label {}, so nothing is left out", problem);
}

void describe_targets(const Settings& settings, const DataRequest& request, const Encoding& encoding,
                      const SampleView& train, const SampleView* val, nn::DataLayout& layout) {
  layout.target = layout.output = train.shape();
  layout.target_type = nn::DType::f32;
  const nn::TargetKind kind = settings.train.objective.targets;
  if (kind == nn::TargetKind::classes && layout.target.c == 1)
    return describe_labels(settings, request, encoding, train, val, layout);
  check_target_values(kind, train);
  if (val != nullptr) check_target_values(kind, *val);
}

// Numbered classes count up from 0 or 1, and none is very rare. Quantities have gaps, or thin out at their
// ends.
void check_not_quantities(const Settings& settings, const std::map<double, std::int64_t>& counts,
                          const std::string& name) {
  constexpr std::int64_t few = 20;
  const std::int64_t values = std::ssize(counts);
  if (values <= few || settings.states("train.loss")) return;
  const auto& [smallest, smallest_count] = *counts.begin();
  const auto& [largest, largest_count] = *counts.rbegin();
  const std::int64_t commonest =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->second;
  const bool counts_up = smallest >= 0 && largest <= static_cast<double>(values);
  if (counts_up && 10 * std::min(smallest_count, largest_count) > commonest) return;
  throw InputError(
      fmt::format("{} has {} different whole numbers from {} to {}, which look like a quantity\nto learn "
                  "a quantity, set train.loss to mse; if they are classes, set it to cross_entropy",
                  name, values, smallest, largest));
}

void check_target_values(nn::TargetKind kind, const SampleView& targets) {
  if (kind == nn::TargetKind::classes) check_probabilities(targets);
  if (kind == nn::TargetKind::labels) {
    check_each(targets,
               "but bce needs targets from 0 to 1\nscale them, use cross_entropy for class labels, or name a "
               "target that means unlabelled as data.ignore_label",
               [](double value) { return value >= 0 && value <= 1; });
  }
}

void add_class_totals(const nn::DataLayout& layout, const std::byte* targets, std::int64_t samples,
                      std::vector<double>& totals) {
  for (std::int64_t i = 0; i < samples * layout.target.size(); ++i) {
    if (layout.target_type == nn::DType::i32) {
      if (const int label = reinterpret_cast<const int*>(targets)[i]; label != nn::ignored_label)
        ++totals[label];
    } else if (const float value = reinterpret_cast<const float*>(targets)[i]; !std::isnan(value)) {
      const int classes = layout.output.c;
      totals[i % classes] += value;
      if (std::ssize(totals) > classes) totals[classes + i % classes] += 1 - value;
    }
  }
}

std::vector<float> class_weights(const Settings& settings, const Encoding& encoding,
                                 std::span<const double> totals) {
  const TrainSettings& train = settings.train;
  if (!train.balance_classes && train.class_weights.empty()) return {};
  std::vector<float> weights(totals.size(), 1);
  const std::vector<std::string>& names = encoding.class_names;
  const NameIndex index(names);
  for (const auto& [name, weight] : train.class_weights) {
    const std::optional<std::size_t> named = index.find(name);
    const std::int64_t label = names.empty() ? parse_number<int>(name).value_or(-1)
                               : named       ? static_cast<std::int64_t>(*named)
                                             : -1;
    if (label < 0) {
      settings.refuse(
          "train.class_weights",
          fmt::format("names '{}', which is not a class\n{}", printable(name),
                      names.empty()
                          ? "classes are numbered from 0"
                          : did_you_mean(name, names, "the classes are " + listed_briefly(names, 10))));
    }
    if (label >= std::ssize(weights))
      settings.refuse("train.class_weights", fmt::format("names class {}, but the classes run from 0 to {}",
                                                         label, weights.size() - 1));
    weights[label] = static_cast<float>(weight);
  }
  if (std::inner_product(totals.begin(), totals.end(), weights.begin(), 0.0) == 0) {
    settings.refuse("train.class_weights", "gives every training sample a weight of 0\nraise one of them");
  }
  if (train.balance_classes) {  // The formula is that of scikit-learn's class_weight="balanced".
    const auto present =
        static_cast<double>(std::ranges::count_if(totals, [](double total) { return total > 0; }));
    const double even_total = std::accumulate(totals.begin(), totals.end(), 0.0) / present;
    std::ranges::transform(totals, weights.begin(), [&](double total) {
      return static_cast<float>(total > 0 ? even_total / total : 1);
    });
  }
  return weights;
}

std::vector<float> positive_weights(const Settings& settings, int labels, std::span<const double> totals) {
  const std::vector<double>& stated = settings.train.pos_weight;
  if (stated.empty() && !settings.train.balance_positives) return {};
  if (stated.size() > 1 && std::ssize(stated) != labels)
    settings.refuse("train.pos_weight",
                    fmt::format("lists {}, and there are {}\ngive one number, or one for each",
                                counted(std::ssize(stated), "number"), counted(labels, "label")));
  std::vector<float> weights(labels, 1);
  for (int label = 0; label < labels; ++label) {
    if (!stated.empty())
      weights[label] = static_cast<float>(stated[label % stated.size()]);
    else if (totals[label] > 0 && totals[labels + label] > 0)
      weights[label] = static_cast<float>(totals[labels + label] / totals[label]);
  }
  return weights;
}

}  // namespace gputrain
