// The kind of data whose samples are arrays: IDX, CIFAR and .npy files, made-up data, or a host's own.
#include <fmt/format.h>

#include "runtime/kinds/arrays/array_dataset.hpp"
#include "runtime/kinds/arrays/host_data.hpp"

namespace gputrain {
namespace {

// Gives a hint if the inputs would fit the stored model with their channels at the other end.
void check_layout(const DataDescription& data, const nn::Shape& wanted) {
  const nn::Shape& found = data.layout.input;
  const bool is_signal = data.layout.is_signal;
  const bool channels_last = has_channels_last(data.schema);
  const nn::Shape in_other_layout = is_signal       ? nn::Shape{1, 1, found.c, found.w}
                                    : channels_last ? nn::Shape{1, found.w, found.c, found.h}
                                                    : nn::Shape{1, found.c, found.h, found.w};
  if (found == wanted || in_other_layout != wanted) return;
  throw InputError(fmt::format(
      "the inputs have the shape {0}, and the model's have {1}\nif the array's layout is {2}, add --set "
      "data.layout={2}",
      nn::format_sample(found), nn::format_sample(wanted), layout_name(is_signal, !channels_last)));
}

Dataset load_array_format(const DataJob& job) {
  const auto& options = job.options<ArrayOptions>();
  Dataset dataset = job.use == DataUse::train_on_host_batches ? describe_host_batches(job, options)
                                                              : load_arrays(job, read_sources(job, options));
  job.trains() ? use_augmentation(job, options.pixel_augment, dataset.description)
               : check_layout(dataset.description, job.trained_with.value().layout.input);
  return dataset;
}

void store_layout(const DataDescription& data, TensorFileContents& /*file*/, Json& description) {
  description["data"]["channels_last"] = has_channels_last(data.schema);
  if (data.layout.is_signal) description["data"]["is_signal"] = true;
}

void restore_layout(const TensorFile& /*file*/, const Json& /*description*/, Preprocessing& model) {
  model.layout.is_signal = model.schema.state.value("is_signal", false);
  model.schema.state["channels_last"] = has_channels_last(model.schema);
}

const nn::Registration arrays_registration([] {
  kind_table()["arrays"] = {
      .formats = {{"idx", {.fixed = {"classes", "augment"}, .paths = {"path"}, .changeable = {"stream"}}},
                  {"cifar", {.fixed = {"classes", "augment"}, .paths = {"path"}}},
                  {"npy",
                   {.fixed = {"classes", "augment", "layout"},
                    .paths = {"train", "val", "split_by", "split_order"},
                    .changeable = {"stream"}}},
                  {"synthetic", {.fixed = {"classes", "augment", "shape", "samples"}}},
                  {"host",
                   {.fixed = {"classes", "augment", "layout", "shape", "target_shape", "samples", "type"}}}},
      .read_keys = [](const Value& section, const auto& /*model*/,
                      DataSettings& data) { data.options = read_array_options(section, data); },
      .load = load_array_format,
      .open = [](const DataDescription& data,
                 const SharedMemory& memory) { return open_augmented(data, memory, open_array_files); },
      .configure_inference = configure_array_inference,
      .store = store_layout,
      .restore = restore_layout};
});

}  // namespace
}  // namespace gputrain
