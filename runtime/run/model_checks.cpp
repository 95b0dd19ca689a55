#include "runtime/run/model_checks.hpp"

#include <algorithm>

#include "nn/graph/attention_ops.hpp"
#include "nn/graph/layer_ops.hpp"
#include "runtime/run/recipe.hpp"

namespace gputrain {
namespace {

void check_sees_no_later_token(const Settings& settings, const nn::Forward& forward) {
  for (const nn::Op& op : forward.ops) {
    if (const auto* attention = op.get_if<nn::Attention>();
        attention != nullptr && !attention->spec.is_causal)
      settings.refuse(
          "model", "has attention that would see the tokens that it is to predict\ngive it `causal: true`");
    if (op.is<nn::BatchNorm>() || op.name() == "group_norm")
      settings.refuse("model",
                      "has a batch_norm or group_norm, which would see the tokens that it is to predict\nuse "
                      "layer_norm or rms_norm");
  }
}

// The last layer of a classifier could be reshaped to a mask, but it would not know where anything is.
void check_keeps_places(const Settings& settings, const nn::Forward& forward) {
  const auto is_pooled = [](const nn::TracedLayer& layer) { return layer.kind == "global_avg_pool"; };
  const bool is_classifier = settings.model.hub.library != nn::Library::none;
  if (forward.layers.back().output.size() == 1 &&
      (is_classifier || std::ranges::any_of(forward.layers, is_pooled)))
    settings.refuse("model",
                    "sums up the whole input, and these targets have a class for each pixel\nuse `model: "
                    "unet`, or layers that keep the height and width");
}

}  // namespace

void check_model_suits_data(const Settings& settings, bool starts_a_run, Dataset& dataset) {
  if (settings.model.lora && !settings.model.weights)
    dataset.notes.emplace_back(
        "the base of the adapter is random, which suits only a benchmark; model.from names one");
  const nn::DataLayout& layout = dataset.description.layout;
  const bool has_class_maps = dataset.has_masks || (layout.output.is_spatial() && !layout.has_tokens() &&
                                                    layout.target_type == nn::DType::i32);
  if (!dataset.predicts_next_token && !has_class_maps && settings.train.precision != "fp8") return;
  const nn::Forward forward = trace_model(settings, layout).forward;
  if (starts_a_run && dataset.predicts_next_token) check_sees_no_later_token(settings, forward);
  if (starts_a_run && has_class_maps) check_keeps_places(settings, forward);
  const auto uses_fp8 = [](const nn::Op& op) { return op.is<nn::Linear>() && op.get<nn::Linear>().fp8; };
  if (settings.train.precision == "fp8" && std::ranges::none_of(forward.ops, uses_fp8))
    dataset.notes.emplace_back(
        "no product of this model suits fp8, which takes linear layers on sequences with widths that are "
        "multiples of 16");
}

}  // namespace gputrain
