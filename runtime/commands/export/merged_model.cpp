// Merges a model's adapter into its weights.
#include "nn/layers/lora.hpp"
#include "runtime/commands/export/export.hpp"
#include "runtime/run/starting_weights.hpp"

namespace gputrain {
namespace {

// A weight has a row for each output on the device, even if files have it transposed.
void add_adapter(const nn::Parameter& a, const nn::Parameter& b, float scale, const nn::ValueSource& source,
                 std::int64_t first, std::span<float> values) {
  const std::int64_t inputs = a.shape.sample_size();
  const std::int64_t rank = a.shape.n;
  std::vector<float> a_values(rank * inputs);
  std::vector<float> b_values(values.size() / inputs * rank);
  source(a, 0, a_values);
  source(b, first / inputs * rank, b_values);
  for (std::int64_t start = 0; start < std::ssize(values); start += inputs) {
    for (std::int64_t k = 0; k < rank; ++k) {
      const float factor = scale * b_values[start / inputs * rank + k];
      for (std::int64_t i = 0; i < inputs; ++i) values[start + i] += factor * a_values[k * inputs + i];
    }
  }
}

void put_token_rows(const nn::TokenRows& own, const nn::ValueSource& source, std::int64_t first,
                    std::span<float> values) {
  const std::int64_t width = own.rows.shape.c;
  for (std::int64_t row = 0; row < std::ssize(own.tokens); ++row) {
    if (const std::int64_t at = own.tokens[row] * width - first; at >= 0 && at < std::ssize(values))
      source(own.rows, row * width, values.subspan(at, width));
  }
}

}  // namespace

MergedModel merge_adapter(const StoredModel& model, const Settings& settings) {
  const nn::Parameters parameters = trace_model(settings, model.layout).parameters;
  std::map<std::string, nn::Parameter> by_name;
  for (const nn::Parameter& parameter : parameters) by_name[parameter.name] = parameter;
  const auto weights = [by_name, lora = settings.model.lora,
                        token_rows = find_token_rows(parameters, settings.model.lora.value_or(nn::Lora{})),
                        stored = stored_weights(model.tensors, parameters, settings)](
                           const nn::Parameter& parameter, std::int64_t first, std::span<float> values) {
    stored(by_name.at(parameter.name), first, values);
    for (const nn::TokenRows& own : token_rows) {
      if (own.table.name == parameter.name) put_token_rows(own, stored, first, values);
    }
    const std::string layer = parameter.layer_name();
    if (lora && parameter.role == nn::Role::weight && by_name.contains(layer + nn::lora_a_suffix))
      add_adapter(by_name.at(layer + nn::lora_a_suffix), by_name.at(layer + nn::lora_b_suffix), lora->scale(),
                  stored, first, values);
  };
  const Settings merged =
      read_settings(Config(settings.config).set("model.lora", "null").set("model.base", "null"));
  return {merged, trace_model(merged, model.layout), weights};
}

}  // namespace gputrain
