#include "runtime/kinds/arrays/targets.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <cmath>

#include "nn/graph/builder.hpp"
#include "runtime/base/text.hpp"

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
int output_width(const DataJob& job, const nn::DataLayout& layout, int classes) {
  nn::Graph graph;
  nn::ParameterStore store(graph, nn::DType::f32);
  const nn::TraceOptions options{
      .training = false, .output = layout.target.with_channels(classes), .must_fit_targets = false};
  try {
    const nn::Shape output =
        trace(graph, store, job.model, graph.add(layout.input, nn::DType::f32), options).output.shape;
    return output.h == layout.target.h && output.w == layout.target.w ? output.c : classes;
  } catch (const nn::ModelError& error) {
    job.refuse(error);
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
  throw InputError(fmt::format(
      "{0} has the label {1}, and no other above {2}\nif it means unlabelled, set data.ignore_label to {1}; "
      "if it is a class, number the classes from 0, or set data.classes to {3}",
      labels.array().name, largest, second_largest, largest + 1));
}

// Works out the number of classes, checks the labels against it, and sets the layout's output.
void describe_labels(const DataJob& job, const DataSchema& schema, const SampleView& train,
                     const SampleView* val, nn::DataLayout& layout) {
  check_labels(train, max_classes, fmt::format("the limit is {} classes", max_classes));
  double largest = 0;
  double second_largest = 0;
  for (std::int64_t i = 0; i < train.array().size(); ++i) {
    const double label = train.array().at(i);
    if (train.is_ignored(label) || label == largest) continue;
    second_largest = std::max(second_largest, std::min(label, largest));
    largest = std::max(largest, label);
  }
  int classes = job.data.classes.value_or(
      std::max({2, static_cast<int>(largest) + 1, static_cast<int>(schema.class_names.size())}));
  std::string limit =
      job.data.classes
          ? fmt::format("data.classes is {}", classes)
          : fmt::format("unless data.classes says more, the training set has {} classes", classes);
  const bool is_inferred = !job.data.classes && schema.class_names.empty();
  if (const int width = is_inferred ? output_width(job, layout, classes) : classes;
      width < classes && width > 1) {
    classes = width;
    limit = fmt::format("the model has {} outputs, where `auto` would fit the data", width);
  }
  check_labels(train, classes, limit);
  if (is_inferred && schema.rules != DataRules::original) check_not_a_marker(train, largest, second_largest);
  if (is_inferred && job.starts_a_run() && layout.target.size() == 1) {
    std::map<double, std::int64_t> counts;
    for (std::int64_t i = 0; i < train.array().size(); ++i) {
      if (const double label = train.array().at(i); !train.is_ignored(label)) ++counts[label];
    }
    check_not_quantities(job, counts, train.array().name);
  }
  if (val != nullptr) check_labels(*val, classes, limit);
  layout.target_type = nn::DType::i32;
  layout.output = layout.target.with_channels(classes);
}

}  // namespace

IgnoredTargets ignored_targets(const DataJob& job, const DataSchema& schema, const nn::Shape& target) {
  const bool has_classes = job.targets == nn::TargetKind::classes;
  IgnoredTargets ignored{has_classes && target.c == 1};
  // A table's classes have names, and its reader leaves the rows of an ignored one out.
  const bool has_names = !schema.target_columns.empty() && !target.is_spatial() && ignored.are_class_labels;
  if (!job.data.ignore_label || has_names) return ignored;
  ignored.stated = parse_number<double>(*job.data.ignore_label);
  if (!ignored.stated)
    job.refuse("data.ignore_label", "must be a number, as these labels are\nwrite it like 255");
  if (has_classes && !ignored.are_class_labels)
    job.refuse("data.ignore_label", "applies to labels, and these targets are probabilities\nremove it");
  return ignored;
}

std::string note_on_absent_label(const DataJob& job, const std::vector<std::string>& classes,
                                 const std::string& absence) {
  const std::string& label = job.data.ignore_label.value();
  const std::string problem = fmt::format("is '{}', which {}", printable(label), absence);
  const std::string suggestion = did_you_mean(label, classes, "");
  if (!suggestion.empty() && !parse_number<double>(label) && label.size() > 2)
    job.refuse("data.ignore_label", fmt::format("{}\n{} if not, remove the key", problem, suggestion));
  return fmt::format("data.ignore_label {}, so nothing is left out", problem);
}

void describe_targets(const DataJob& job, const DataSchema& schema, const SampleView& train,
                      const SampleView* val, nn::DataLayout& layout) {
  layout.target = layout.output = train.shape();
  layout.target_type = nn::DType::f32;
  if (job.targets == nn::TargetKind::classes && layout.target.c == 1)
    return describe_labels(job, schema, train, val, layout);
  check_target_values(job.targets, train);
  if (val != nullptr) check_target_values(job.targets, *val);
}

// Numbered classes count up from 0 or 1, and none is very rare. Quantities have gaps, or thin out at their
// ends.
void check_not_quantities(const DataJob& job, const std::map<double, std::int64_t>& counts,
                          const std::string& name) {
  constexpr std::int64_t few = 20;
  const std::int64_t values = std::ssize(counts);
  if (values <= few || job.states("train.loss")) return;
  const auto& [smallest, smallest_count] = *counts.begin();
  const auto& [largest, largest_count] = *counts.rbegin();
  const std::int64_t commonest =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->second;
  const bool counts_up = smallest >= 0 && largest <= static_cast<double>(values);
  if (counts_up && 10 * std::min(smallest_count, largest_count) > commonest) return;
  throw InputError(
      fmt::format("{} has {} different whole numbers from {} to {}, which look like a quantity\nto learn a "
                  "quantity, set train.loss to mse; if they are classes, set it to cross_entropy",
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

}  // namespace gputrain
