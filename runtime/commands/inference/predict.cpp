#include "runtime/commands/inference/predict.hpp"

#include <set>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/text.hpp"
#include "runtime/commands/inference/mask_files.hpp"
#include "runtime/commands/inference/ordered_output.hpp"
#include "runtime/commands/inference/prediction_text.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

using enum PredictionText::Form;

// Returns nothing if the name asks for masks.
std::optional<PredictionText::Form> form_of(const fs::path& output, const nn::DataLayout& layout) {
  const std::string extension = lowercase(output.extension().string());
  std::error_code absent;
  if (!output.has_filename() || is_folder(output) || extension == ".png" ||
      (layout.output.is_spatial() && extension.empty() && !fs::exists(output, absent)))
    return std::nullopt;
  if (std::set<std::string>{".parquet", ".xlsx", ".xls", ".npz", ".gz"}.contains(extension))
    throw InputError(printable(output.string()) +
                     " is not a kind of file that predict writes\nend it with .csv, .json or .npy");
  return extension == ".json" ? json : extension == ".npy" ? array : csv;
}

// Returns how many classes to give for each input, or nothing for every output value.
std::optional<int> choose_top(const DataDescription& data, const PredictOptions& options, bool is_array) {
  if (data.targets == nn::TargetKind::classes && !data.layout.output.is_spatial() && !is_array)
    return options.top.value_or(1);
  if (options.top)
    throw InputError("--top needs a model with one class for each input, and no .npy output\nleave it out");
  return std::nullopt;
}

}  // namespace

std::string predict(const Inference& inference, const PredictOptions& options) {
  const Dataset& dataset = inference.dataset();
  const nn::DataLayout& layout = dataset.description.layout;
  const std::optional<fs::path>& output = options.output;
  const std::optional<PredictionText::Form> form = output ? form_of(*output, layout) : std::nullopt;
  const PredictionText text(dataset, choose_top(dataset.description, options, form == array));
  if (dataset.has_masks && !output && !options.json)
    throw InputError("this model gives each pixel a class\nname a folder for the masks with --output");

  if (form == array && dataset.lacks_rows)
    throw InputError(
        "data.missing drops some rows, and a .npy file could not say which\nwrite a .csv or .json file, or "
        "add "
        "--set data.missing=fill");

  std::optional<MaskFiles> masks;
  std::optional<OrderedOutput> file;
  std::optional<OrderedOutput> printed;
  std::vector<Row> table;
  if (form) {
    inference.output_guard().check(*output,
                                   [&](std::string_view start) { return text.is_own(*form, start); });
    file.emplace(output, text.header(*form));
  } else if (output) {
    masks.emplace(*output, is_folder(*output) || lowercase(output->extension().string()) != ".png",
                  inference);
  }
  if (options.json) printed.emplace(std::nullopt, text.header(json));
  if (!output && !options.json) table.resize(layout.val_samples);

  nn::ThreadPool threads(usable_cpu_count());
  const auto size = static_cast<std::size_t>(layout.output.size());
  inference.run([&](const Outputs& outputs) {
    const auto count = static_cast<int>(outputs.values.size() / size);
    std::vector<std::string> file_entries(count);
    std::vector<std::string> printed_entries(count);
    const auto format_sample = [&](std::size_t row) {
      const int sample = outputs.first + static_cast<int>(row);
      const std::span<const float> raw = std::span(outputs.values).subspan(row * size, size);
      if (masks) masks->write(sample, raw);
      if (masks && !printed) return;
      const PredictionText::Prediction prediction = text.convert(sample, raw);
      if (file) file_entries[row] = text.entry(*form, prediction);
      if (printed) printed_entries[row] = text.entry(json, prediction);
      if (!table.empty()) table[sample] = text.row(prediction);
    };
    threads.for_each(count, format_sample).get();
    if (file) file->add(outputs.first, file_entries);
    if (printed) printed->add(outputs.first, printed_entries);
  });
  if (file) file->finish(PredictionText::trailer(*form));
  if (printed) printed->finish(PredictionText::trailer(json));
  if (table.empty()) return "";
  table.insert(table.begin(), text.heading());
  return format_table(table);
}

}  // namespace gputrain
