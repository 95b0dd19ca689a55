#include "runtime/metrics/figures.hpp"

namespace gputrain {
namespace {

void set_ratio(Figures& figures, const char* name, std::int64_t part, std::int64_t whole) {
  if (whole > 0) figures[name] = static_cast<double>(part) / static_cast<double>(whole);
}

Figures figures_of_class(const ClassScore& score, bool is_map) {
  Figures figures;
  set_ratio(figures, "recall", score.correct, score.samples);
  set_ratio(figures, "precision", score.correct, score.predicted);
  set_ratio(figures, is_map ? "dice" : "f1", 2 * score.correct, score.samples + score.predicted);
  if (is_map) set_ratio(figures, "iou", score.correct, score.samples + score.predicted - score.correct);
  return figures;
}

Figures figures_of_target(const ErrorSums& sums) {
  if (sums.count == 0) return {};
  Figures figures{{"mae", sums.absolute / sums.count}, {"rmse", std::sqrt(sums.squared / sums.count)}};
  const double spread = sums.squared_targets - sums.targets * sums.targets / sums.count;
  const bool varies = spread > 1e-12 * sums.squared_targets;
  if (sums.count > 1) figures["r2"] = varies ? 1 - sums.squared / spread : sums.squared == 0 ? 1 : 0;
  return figures;
}

// Each label then has two scores, of which the second is for the value 1.
bool is_multi_label(const Scores& scores, const nn::DataLayout& layout) {
  return std::ssize(scores.classes) > layout.output.c;
}

class Means {
 public:
  void add(const Figures& figures) {
    for (const auto& [name, value] : figures) {
      sums_[name] += value;
      ++counts_[name];
    }
  }

  Figures of(std::initializer_list<const char*> names) const {
    Figures means;
    for (const char* name : names) {
      if (sums_.contains(name)) means[name] = sums_.at(name) / counts_.at(name);
    }
    return means;
  }

 private:
  Figures sums_, counts_;
};

// With several labels, the yes-or-no decisions of all labels are pooled into one problem of two classes.
Figures accuracies(const Scores& scores, bool of_labels) {
  std::vector<ClassScore> classes(of_labels ? 2 : scores.classes.size());
  for (std::size_t i = 0; i < scores.classes.size(); ++i)
    classes[i % classes.size()] = classes[i % classes.size()] + scores.classes[i];
  const ClassScore total = std::accumulate(classes.begin(), classes.end(), ClassScore{});
  if (total.samples == 0) return {};
  Means means;
  for (const ClassScore& score : classes) means.add(figures_of_class(score, false));
  Figures figures{{"balanced_accuracy", means.of({"recall"}).at("recall")}};
  set_ratio(figures, "accuracy", total.correct, total.samples);
  return figures;
}

constexpr std::array figure_fields{std::pair("accuracy", &Validation::accuracy),
                                   std::pair("balanced_accuracy", &Validation::balanced_accuracy),
                                   std::pair("perplexity", &Validation::perplexity)};

}  // namespace

Figures figures_of_output(const Scores& scores, const nn::DataLayout& layout, std::size_t output) {
  if (!scores.errors.empty()) return figures_of_target(scores.errors[output]);
  Figures figures = figures_of_class(scores.classes[is_multi_label(scores, layout) ? 2 * output + 1 : output],
                                     layout.output.is_spatial());
  if (!scores.curves.empty() && !scores.curves[output].points.empty())
    figures["auc"] = scores.curves[output].area;
  return figures;
}

Figures overall_figures(const Scores& scores, const nn::DataLayout& layout) {
  if (scores.classes.empty() && scores.errors.empty()) return {};
  const bool of_labels = is_multi_label(scores, layout);
  const bool is_map = layout.output.is_spatial();
  Means means;
  if (!is_map && scores.classes.size() == 2) {
    means.add(figures_of_output(scores, layout, layout.output.c - 1));
  } else {
    // Classes that do not occur have no recall, and are left out of the means.
    for (int output = 0; output < layout.output.c; ++output) {
      const Figures figures = figures_of_output(scores, layout, output);
      if (scores.classes.empty() || figures.contains("recall")) means.add(figures);
    }
    // A mask with one label also counts its background as a class.
    if (of_labels && layout.output.c == 1 && scores.classes.front().samples > 0)
      means.add(figures_of_class(scores.classes.front(), true));
  }
  Figures figures = means.of({"f1", "auc", "iou", "dice", "r2", "mae"});
  figures.merge(accuracies(scores, of_labels));
  return figures;
}

Figures all_figures(const Validation& validation) {
  Figures figures = validation.figures;
  for (const auto& [name, field] : figure_fields) {
    if (const std::optional<double>& value = validation.*field) figures[name] = *value;
  }
  return figures;
}

Validation with_figures(Validation validation, Figures figures) {
  for (const auto& [name, field] : figure_fields) {
    if (const auto entry = figures.extract(name)) validation.*field = entry.mapped();
  }
  validation.figures = std::move(figures);
  return validation;
}

}  // namespace gputrain
