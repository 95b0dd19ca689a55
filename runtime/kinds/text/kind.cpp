// The kind of data whose samples are tokens, from text, files of tokens, a host program, or made up.
#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/kinds/text/options.hpp"
#include "runtime/kinds/text/text_rule.hpp"
#include "runtime/kinds/text/token_stream.hpp"

namespace gputrain {
namespace {

bool describes_tokens(const Value& section, const std::string& format, bool model_takes_tokens) {
  if (format == "tokens" || format == "text") return true;
  if (section.has("type")) return section["type"].is_word("int32");
  return section.has("context") || (model_takes_tokens && (format == "host" || !section.has("shape")));
}

Json read_template_value(const Value& value) {
  if (!value) return {};
  if (value.is(Node::list)) return transformed(value.items(), read_template_value);
  if (value.is(Node::map)) {
    Json map = Json::object();
    for (const std::string& key : value.keys()) map[key] = read_template_value(value[key]);
    return map;
  }
  if (value.is_word("true") || value.is_word("false")) return value.flag(false);
  if (!value.is_bare_number()) return value.text();
  const double number = value.number(any_number);
  return number == std::floor(number) && std::abs(number) < 0x1p53 ? Json(std::llround(number))
                                                                   : Json(number);
}

void read_row_keys(const Value& section, TextOptions& tokens) {
  if (const Value columns = section["columns"]) {
    for (const std::string& key : columns.allow(renamable_keys()).keys())
      tokens.layout.columns[key] = columns[key].text();
  }
  if (const Value ignore = section["ignore"]) {
    for (const std::string& key : ignore.texts()) tokens.layout.ignored.insert(key);
  }
  if (const Value special = section["special_tokens"]; special && !special.is_word("auto"))
    tokens.accepts_spelt_tokens = special.word({"auto", "text"}) == "text";
}

// A key that says `auto` is not recorded, so that a resume need not repeat it.
void read_tokenizer_keys(const Value& section, TextOptions& tokens) {
  if (const Value source = section["tokenizer"])
    tokens.tokenizer = source.is_word(bytes_tokenizer_name) ? fs::path(source.word({bytes_tokenizer_name}))
                                                            : read_source_name(source);
  if (const Value format = section["chat_format"]; format && !format.is_word("auto")) {
    Resolved unused;
    if (lowercase(format.recorded_in(unused).text()).ends_with(".jinja"))
      tokens.template_file = format.path();
    else if (format.is_word("chatml") || format.is_word("llama3"))
      tokens.chat_format = format.word({"chatml", "llama3"});
    else
      format.fail_as_not("auto, chatml, llama3 or a .jinja file");
  }
  if (const Value options = section["template_options"]) {
    options.keys();  // This refuses anything but a map.
    tokens.template_options = read_template_value(options);
  }
  if (const Value prompt = section["system_prompt"]; prompt && !prompt.is_word("auto"))
    tokens.system_prompt =
        prompt.is_word("none") ? prompt.choice<std::string>({{"none", ""}}) : prompt.text();
  tokens.encoding = read_encoding(section["encoding"]);
}

void read_text_keys(const Value& section, const std::optional<nn::TokenLimits>& model, DataSettings& data) {
  constexpr Range context_range{2, 1 << 24};
  TextOptions tokens{.arrays = read_array_options(section, data)};
  const ArrayOptions& arrays = tokens.arrays;
  if (!data.keys.paths.empty()) {
    const auto read_path = [](const Value& item) { return item.path(); };
    tokens.train = transformed(section["train"].items(), read_path);
    tokens.val = transformed(section["val"].items(), read_path);
    if (tokens.train.empty())
      section["train"].fail(data.format == "text"
                                ? "is missing\nname a .txt or .jsonl file, or a folder of them"
                                : "is missing\nname a .npy or .bin file of tokens");
  }
  if (section.has("context") || !data.comes_from_host()) {
    if (!section.has("context") && !model)
      section["context"].fail("is missing\ngive the number of tokens in a sample, such as 256");
    tokens.context = section["context"].integer(
        context_range, std::min(model.value_or(nn::TokenLimits{}).context, nn::TokenLimits::usual_context));
  } else if (!arrays.shape.empty()) {
    tokens.context = arrays.shape.front();
  }
  for (const auto& [key, shape] : {std::pair("shape", arrays.shape), {"target_shape", arrays.target_shape}}) {
    if (!shape.empty() && (shape != Shape{tokens.context.value_or(0)} || shape.front() < 2))
      section[key].fail("must be [context] for tokens\nremove it, and give data.context");
  }
  if (const Value end = section["end_token"])
    tokens.end_token = end.is_word("none") ? end.choice<int>({{"none", -1}}) : end.integer({0, max_classes});
  read_tokenizer_keys(section, tokens);
  read_row_keys(section, tokens);
  data.options = tokens;
}

void configure_text_inference(const Preprocessing& model, const InferenceFiles& files, Config& config) {
  if (files.are_for_prediction)
    throw InputError(
        "predict does not take a language model\nuse gputrain generate, score text with gputrain eval "
        "--data, or get logits from a Predictor in C++");
  if (files.targets) throw InputError("a token's label is the token after it\nleave --targets out");
  const std::string extension = lowercase(files.inputs.front().extension().string());
  const char* format = extension == ".npy" || extension == ".bin" ? "tokens" : "text";
  config.set("data", fmt::format("{{format: {}, context: {}}}", format, model.layout.input.w))
      .set_text("data.train", files.inputs.front());
  // The rows are read by the keys that the run had, as far as they apply to the new file.
  const Json row_keys =
      pick(model.schema.state.value("row_keys", Json()), {"columns", "ignore", "special_tokens"});
  for (const auto& key : row_keys.items()) {
    if (format == std::string_view("text"))
      config.set("data." + key.key(), json_text(key.value()), "the run");
  }
  // Text is scored as it was trained on, with or without documents.
  if (model.layout.end_token >= 0)
    config.set("data.end_token", std::to_string(model.layout.end_token));
  else if (model.schema.format == "text" && model.schema.state.at("tokens").value("examples", Json()) != true)
    config.set("data.end_token", "none");
}

Json text_defaults(const Json& description, const Node& model, const Node& section) {
  const auto stored = optional_at<Json>(description.value("data", Json()), "tokens");
  if (!stored) return Json::object();
  const bool is_text = lowercase(section.stated("format")->text) == "text";
  Json defaults{{"end_token", is_text ? Json() : stored->at("end_token")}};
  if (const Node* options = model.stated("options");
      options == nullptr || options->stated("vocab_size") == nullptr)
    defaults["classes"] = description.at("output_shape").at(0);
  if (section.stated("shape") == nullptr) defaults["context"] = description.at("input_shape").at(2);
  return defaults;
}

void restore_text(const TensorFile& file, const Json& description, Preprocessing& model) {
  const auto tokens = optional_at<Json>(model.schema.state, "tokens");
  if (!tokens) return;
  model.layout = nn::DataLayout::of_tokens(model.layout.input.w, model.layout.output.c);
  model.layout.end_token = optional_at<int>(*tokens, "end_token").value_or(-1);
  model.schema.attachment = stored_text_rule(file, description);
}

void fetch_tokenizer(const DataSettings& data, const std::optional<fs::path>& weights) {
  const std::optional<fs::path>& stated = std::any_cast<const TextOptions&>(data.options).tokenizer;
  if (const auto& source = stated ? stated : weights; source && names_hub_model(source->string()))
    find_text_rule(*source);
}

const nn::Registration text_registration([] {
  const auto keys_with = [](FormatKeys keys) {
    keys.fixed.insert(keys.fixed.end(),
                      {"classes", "end_token", "chat_format", "system_prompt", "template_options"});
    keys.models = {"tokenizer"};
    return keys;
  };
  kind_table()["text"] = {
      .formats = {{"text", keys_with({.fixed = {"encoding", "columns", "ignore", "special_tokens"},
                                      .paths = {"train", "val"},
                                      .changeable = {"stream"},
                                      .fitted = {"context"}})},
                  {"tokens",
                   keys_with({.fixed = {"context"}, .paths = {"train", "val"}, .changeable = {"stream"}})},
                  {"synthetic", keys_with({.fixed = {"context", "shape", "samples"}})},
                  {"host",
                   keys_with({.fixed = {"context", "layout", "shape", "target_shape", "samples", "type"}})}},
      .read_keys = read_text_keys,
      .load = load_tokens,
      .open = [](const DataDescription& data,
                 const SharedMemory& memory) { return open_augmented(data, memory, open_token_files); },
      .configure_inference = configure_text_inference,
      .store = store_text_rule,
      .restore = restore_text,
      .defaults_from = text_defaults,
      .fetch = fetch_tokenizer,
      .gives_tokens = describes_tokens};
});

}  // namespace
}  // namespace gputrain
