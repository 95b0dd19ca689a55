// Implements `gputrain generate`, and the samples of a run's report.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <deque>

#include "runtime/base/text.hpp"
#include "runtime/commands/local_job.hpp"
#include "runtime/commands/text/prompts.hpp"
#include "runtime/commands/text/text.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/devices/local_devices.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/kinds/text/text_codec.hpp"
#include "runtime/run/load_weights.hpp"
#include "runtime/run/recipe.hpp"

namespace gputrain {
namespace {

// A token may hold a part of a character. Bytes that never become one are replaced, as in transformers.
std::string as_valid_utf8(const std::string& bytes) { return Json::parse(json_text(bytes)); }

// Builds a continuation from its tokens, and passes on the text that no later token can change.
class Continuation {
 public:
  Continuation(const Tokenizer& tokenizer, const GenerationJob& job) : tokenizer_(tokenizer), job_(job) {}

  const Generation& result() const { return result_; }

  // Both return the new part of the text.
  std::string add(int token) {
    result_.ids.push_back(token);
    std::size_t longest_ending = 1;
    for (const std::vector<int>& ending : job_.endings)
      longest_ending = std::max(longest_ending, ending.size());
    decode_all_but(std::max(longest_ending - 1, job_.ending_of(result_.ids)));
    return take(complete_bytes());
  }
  std::string finish(bool was_stopped) {
    decode_all_but(job_.ending_of(result_.ids));
    if (job_.ending_of(result_.ids) == 0 && !was_stopped) result_.finish_reason = "length";
    return take(bytes_.size());
  }

 private:
  void decode_all_but(std::size_t held_back) {
    for (; decoded_ + held_back < result_.ids.size(); ++decoded_)
      bytes_ += tokenizer_.decode(std::span(result_.ids).subspan(decoded_, 1));
  }

  // The first byte of a character has as many leading ones as the character has bytes.
  std::size_t complete_bytes() const {
    for (std::size_t count = 1; count <= std::min<std::size_t>(3, bytes_.size()); ++count) {
      const std::size_t ones = std::countl_one(static_cast<unsigned char>(bytes_[bytes_.size() - count]));
      if (ones != 1) return bytes_.size() - (ones > count ? count : 0);
    }
    return bytes_.size();
  }

  std::string take(std::size_t count) {
    std::string text = as_valid_utf8(bytes_.substr(0, count));
    bytes_.erase(0, count);
    result_.text += text;
    return text;
  }

  const Tokenizer& tokenizer_;
  const GenerationJob& job_;
  Generation result_;
  std::size_t decoded_ = 0;
  std::string bytes_;  // Decoded, and not yet passed on.
};

// A list of layers may have a learnt vector for each position that it was trained on.
int most_positions(const Settings& settings, const StoredModel& model) {
  return settings.model.network.tokens.value_or(nn::TokenLimits{.context = model.layout.input.w}).context;
}

// Runs the job on the plan's first device.
std::vector<Generation> run_generation(const StoredModel& model, const Settings& settings, Plan plan,
                                       const TaskDevices& devices, const TextCodec& codec, GenerationJob job,
                                       const GenerateOptions& options) {
  const std::size_t longest = std::ranges::max(job.prompts, {}, &std::vector<int>::size).size();
  job.capacity =
      static_cast<int>(std::min<std::size_t>(longest + job.max_tokens, most_positions(settings, model)));
  const Dataset dataset{{.layout = model.layout}};
  try {
    nn::GenerationGraph({.model = settings.model.network, .data = model.layout}, job.capacity);
  } catch (const nn::ModelError& error) {
    settings.refuse(error);
  }
  plan.ranks.resize(plan.world_size = 1);
  const WorkerJob worker_job{
      .purpose = WorkerJob::generate,
      .precision = choose_precision(settings.train, plan, usual_precision(model, settings)),
      .data = dataset.description,
      .generation = job,
      .tunes = false};
  std::vector continuations(job.prompts.size(), Continuation(codec.tokenizer(), job));
  const auto show = [&](const std::string& text) {
    if (options.on_text && !text.empty()) options.on_text(text);
  };
  // The worker takes the prompts in order, so a token of a later one ends the earlier ones.
  std::vector<Generation> results;
  const auto finish_before = [&](std::size_t prompt, bool was_stopped) {
    while (results.size() < prompt) {
      Continuation& ended = continuations[results.size()];
      show(ended.finish(was_stopped));
      results.push_back(ended.result());
      if (results.size() < continuations.size() && !was_stopped) show("\n\n");
    }
  };
  const auto on_message = [&](const WorkerMessage& message) {
    const auto* drawn = std::get_if<GeneratedToken>(&message);
    if (drawn == nullptr) return;
    finish_before(drawn->prompt, false);
    show(continuations.at(drawn->prompt).add(drawn->token));
  };
  run_local_job(plan, devices, settings, worker_job, dataset,
                {.stop = options.stop, .on_message = on_message});
  finish_before(continuations.size(), options.stop.stop_requested());
  return results;
}

// With LongRoPE, a text's positions depend on how long it may get. Short and long ones then take a job each,
// and their texts are shown only at the end.
std::vector<Generation> run_by_length(
    const GenerationJob& job, int short_context, const GenerateOptions& options,
    const std::function<std::vector<Generation>(const GenerationJob&, const GenerateOptions&)>& run) {
  const auto is_long = [&](const std::vector<int>& prompt) {
    return short_context > 0 && std::ssize(prompt) + job.max_tokens > short_context;
  };
  std::map<bool, GenerationJob> jobs;
  for (const std::vector<int>& prompt : job.prompts) {
    const auto [entry, is_new] = jobs.try_emplace(is_long(prompt), job);
    if (is_new) entry->second.prompts.clear();
    entry->second.prompts.push_back(prompt);
  }
  if (jobs.size() == 1) return run(job, options);
  std::map<bool, std::deque<Generation>> answers;
  for (const auto& [length, part] : jobs)
    std::ranges::move(run(part, {.stop = options.stop}), std::back_inserter(answers[length]));
  std::vector<Generation> results;
  for (const std::vector<int>& prompt : job.prompts) {
    results.push_back(answers[is_long(prompt)].front());
    answers[is_long(prompt)].pop_front();
    if (options.on_text) options.on_text((results.size() > 1 ? "\n\n" : "") + results.back().text);
  }
  return results;
}

void check_options(const GenerateOptions& options) {
  if (options.max_tokens < 1 || !(options.temperature >= 0 && options.temperature < HUGE_VAL) ||
      options.top_k < 0 || !(options.top_p > 0 && options.top_p <= 1))
    throw InputError(
        "an option of generate is out of range\nmax-tokens starts at 1, temperature and top-k at 0, and "
        "top-p is above 0 and at most 1");
}

std::vector<int> encode_prompt(const TextCodec& codec, const Prompt& prompt, int positions, int vocabulary) {
  std::vector<int> tokens;
  try {
    tokens = codec.encode_prompt(prompt.item);
  } catch (const InputError& error) {
    throw InputError(prompt.name + " " + error.what());
  }
  if (tokens.empty())
    throw InputError(prompt.name + " is empty, and the model has no token to start with\ngive it some text");
  if (std::ssize(tokens) >= positions)
    throw InputError(fmt::format("{} has {} tokens, and the model has {} positions in all\nshorten it",
                                 prompt.name, tokens.size(), positions));
  if (std::ranges::max(tokens) >= vocabulary)
    throw InputError(
        fmt::format("the tokenizer has {} tokens, and the model only {}\nuse the model's own tokenizer",
                    codec.tokenizer().size(), vocabulary));
  return tokens;
}

std::vector<Prompt> list_prompts(const PromptSource& source, const DataJob& job, bool is_chat) {
  if (const auto* file = std::get_if<fs::path>(&source)) {
    const auto& options = job.options<TextOptions>();
    return read_prompts(*file, {options.encoding, DataRules::current, true, options.layout}, is_chat);
  }
  const auto& texts = std::get<std::vector<std::string>>(source);
  std::vector<Prompt> prompts;
  for (const std::string& text : texts)
    prompts.push_back(make_prompt(
        text, is_chat, texts.size() == 1 ? "the prompt" : fmt::format("prompt {}", prompts.size() + 1)));
  return prompts;
}

Json generation_json(const Generation& generation) {
  return {{"text", generation.text}, {"ids", generation.ids}, {"finish_reason", generation.finish_reason}};
}

}  // namespace

std::vector<Generation> continue_prompts(const InferenceRequest& request, const PromptSource& source,
                                         const GenerateOptions& options) {
  check_options(options);
  const StoredModel model = read_model_file(request.run);
  if (!model.layout.has_tokens())
    throw InputError(request.run.string() + " is not a language model\nuse gputrain predict");
  const Settings settings = settings_without_data(model, [&](Config config) {
    // A file of prompts is read by the same keys as the run's own data.
    if (const auto* file = std::get_if<fs::path>(&source))
      kind_of("text", true).configure_inference(model, {{*file}}, config);
    return request.with_flags(config);
  });
  const DataJob data_job = settings.data_job({DataUse::predict, model});
  const TextCodec codec(choose_text_rule(data_job));
  const std::vector<Prompt> prompts = list_prompts(source, data_job, options.chat);
  if (prompts.empty()) return {};
  const int positions = most_positions(settings, model);
  GenerationJob job{.max_tokens = options.max_tokens,
                    .sampler = {options.temperature, options.top_k, options.top_p},
                    .seed = options.seed};
  int room = positions;
  for (const Prompt& prompt : prompts) {
    if (prompt.item.kind != prompts.front().item.kind)
      throw InputError(prompt.name +
                       " and the first are not both conversations\nadd --chat, or make two files");
    job.prompts.push_back(encode_prompt(codec, prompt, positions, model.layout.output.c));
    room = std::min(room, positions - static_cast<int>(job.prompts.back().size()));
  }
  job.endings = codec.endings(prompts.front().item.kind == TextItem::conversation);
  if (room < options.max_tokens)
    request.on_note(fmt::format("the model has positions for only {} after the {}prompt",
                                counted(room, "token"), prompts.size() > 1 ? "longest " : ""));
  if (const auto note = note_on_unused_adapter(request.run)) request.on_note(*note);
  const auto spells_a_mark = [&](const Prompt& prompt) {
    return !codec.tokenizer().find_added_in(prompt.item.text).empty();
  };
  if (std::ranges::any_of(prompts, spells_a_mark))
    request.on_note("a special token in a prompt is read as plain text; --chat adds the model's own marks");
  if (options.temperature == 0 && (options.top_k > 0 || options.top_p < 1))
    request.on_note("--top-k and --top-p change nothing without a --temperature above 0");

  check_shapes_match(model.tensors, without_base(trace_model(settings, model.layout).parameters), settings);
  const LocalDevices local = select_local_devices(settings, {});
  const Plan plan = make_plan(settings, std::array{local.devices});
  return run_by_length(job, settings.model.network.tokens.value_or(nn::TokenLimits{}).short_context, options,
                       [&](const GenerationJob& part, const GenerateOptions& own) {
                         return run_generation(model, settings, plan, local.devices, codec, part, own);
                       });
}

std::vector<TextSample> sample_run(const fs::path& folder, const Settings& settings, const Dataset& dataset,
                                   const Plan& plan, const TaskDevices& devices,
                                   const std::stop_token& stop) {
  constexpr int sample_tokens = 48;
  const StoredModel model = read_model_file(folder);
  Settings inference = settings_without_data(model, [&](Config config) {
    if (settings.model.base) config.set_text("model.base", *settings.model.base);
    return config;
  });
  inference.devices = settings.devices;
  const TextCodec codec(dataset.description.schema.attachment.get<TextRule>());
  GenerationJob job{.endings = codec.endings(codec.has_chat()), .max_tokens = sample_tokens};
  job.prompts = transformed(dataset.prompts, &SamplePrompt::tokens);
  const std::vector<Generation> generations =
      run_generation(model, inference, plan, devices, codec, job, {.stop = stop});
  const auto decode = [&](std::span<const int> tokens) {
    return as_valid_utf8(codec.tokenizer().decode(tokens.first(tokens.size() - job.ending_of(tokens))));
  };
  std::vector<TextSample> samples;
  for (std::size_t i = 0; i < generations.size() && !stop.stop_requested(); ++i)
    samples.push_back(
        {decode(dataset.prompts[i].tokens), generations[i].text, decode(dataset.prompts[i].expected)});
  return samples;
}

std::vector<Generation> generate_each(const fs::path& model, const std::string& device,
                                      const std::vector<std::string>& prompts,
                                      const GenerateOptions& options) {
  const auto on_device = [&](Config config) {
    if (!options.precision.empty()) config.set_text("train.precision", options.precision, "the precision");
    return lowercase(device) == "cpu" ? config.set("devices.cpu", "1")
                                      : config.set_text("devices.gpus", device, "the device");
  };
  return continue_prompts({model, on_device, [](const std::string& /*note*/) {}}, prompts, options);
}

Generation generate(const fs::path& model, const std::string& device, const std::string& prompt,
                    const GenerateOptions& options) {
  return generate_each(model, device, {prompt}, options).front();
}

std::string to_json(const Generation& generation) { return json_text(generation_json(generation)); }

std::string to_json(const std::vector<Generation>& generations) {
  return json_text({{"results", transformed(generations, generation_json)}});
}

}  // namespace gputrain
