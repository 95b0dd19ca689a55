#include "runtime/data/class_weights.hpp"

#include <fmt/format.h>

#include <numeric>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"

namespace gputrain {
namespace {

std::vector<float> class_weights(const DataJob& job, const DataSchema& schema,
                                 std::span<const double> totals) {
  const TargetWeights& stated = job.target_weights;
  if (!stated.balance_classes && stated.class_weights.empty()) return {};
  std::vector<float> weights(totals.size(), 1);
  const std::vector<std::string>& names = schema.class_names;
  const NameIndex index(names);
  for (const auto& [name, weight] : stated.class_weights) {
    const std::optional<std::size_t> named = index.find(name);
    const std::int64_t label = names.empty() ? parse_number<int>(name).value_or(-1)
                               : named       ? static_cast<std::int64_t>(*named)
                                             : -1;
    if (label < 0) {
      job.refuse("train.class_weights",
                 fmt::format("names '{}', which is not a class\n{}", printable(name),
                             names.empty() ? "classes are numbered from 0"
                                           : did_you_mean(name, names,
                                                          "the classes are " + listed_briefly(names, 10))));
    }
    if (label >= std::ssize(weights))
      job.refuse("train.class_weights",
                 fmt::format("names class {}, but the classes run from 0 to {}", label, weights.size() - 1));
    weights[label] = static_cast<float>(weight);
  }
  if (std::inner_product(totals.begin(), totals.end(), weights.begin(), 0.0) == 0) {
    job.refuse("train.class_weights", "gives every training sample a weight of 0\nraise one of them");
  }
  if (stated.balance_classes) {  // The formula is that of scikit-learn's class_weight="balanced".
    const auto present =
        static_cast<double>(std::ranges::count_if(totals, [](double total) { return total > 0; }));
    const double even_total = std::accumulate(totals.begin(), totals.end(), 0.0) / present;
    std::ranges::transform(totals, weights.begin(), [&](double total) {
      return static_cast<float>(total > 0 ? even_total / total : 1);
    });
  }
  return weights;
}

// Returns the weight of each label's positives, or nothing if the config sets none.
std::vector<float> positive_weights(const DataJob& job, int labels, std::span<const double> totals) {
  const std::vector<double>& stated = job.target_weights.pos_weight;
  if (stated.empty() && !job.target_weights.balance_positives) return {};
  if (stated.size() > 1 && std::ssize(stated) != labels)
    job.refuse("train.pos_weight",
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

}  // namespace

void add_class_totals(const DataJob& job, const std::byte* targets, std::int64_t samples, Dataset& dataset) {
  const nn::DataLayout& layout = dataset.description.layout;
  std::vector<double>& totals = dataset.class_totals;
  totals.resize((job.targets == nn::TargetKind::labels ? 2L : 1L) * layout.output.c);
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

void set_class_weights(const DataJob& job, Dataset& dataset) {
  const std::vector<double>& totals = dataset.class_totals;
  if (totals.empty() && !job.is_regression())
    throw std::logic_error("the kind has not called add_class_totals");
  if (job.targets != nn::TargetKind::classes) {
    dataset.description.class_weights = positive_weights(job, dataset.description.layout.output.c, totals);
    return;
  }
  const DataSchema& schema = dataset.description.schema;
  if (std::ranges::max(totals) == 0)
    job.refuse("data.ignore_label", "and the label -100 leave no training sample a label\ncheck the labels");
  dataset.description.class_weights = class_weights(job, schema, totals);
  const auto empty = std::ranges::find(totals, 0);
  if (empty != totals.end() && !dataset.has_random_targets) {
    dataset.notes.push_back(
        fmt::format("no training sample is in {} of the {} classes, such as class {}{}",
                    std::ranges::count(totals, 0), totals.size(), schema.class_name(empty - totals.begin()),
                    schema.class_names.empty()
                        ? "; labels count from 0, and data.ignore_label names one that means unlabelled"
                        : ""));
  }
}

}  // namespace gputrain
