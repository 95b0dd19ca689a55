// Implements `gputrain tokenize`.
#include <fmt/ranges.h>
#include <gputrain/text.hpp>

#include "runtime/base/text.hpp"
#include "runtime/commands/text/text.hpp"
#include "runtime/kinds/text/text_files.hpp"
#include "runtime/kinds/text/token_file.hpp"

namespace gputrain {
namespace {

// The flags change the same keys as in a run, so the tokenizer is read as part of a config.
Config config_for_tokenizer(const fs::path& source) {
  return Config::parse("{model: gpt2, data: {format: text, train: .}}")
      .set_text("data.tokenizer", source, "--tokenizer");
}

}  // namespace

TokenizeResult tokenize(const InferenceRequest& request, const std::vector<fs::path>& inputs,
                        const std::optional<fs::path>& output) try {
  if (output && lowercase(output->extension().string()) != ".npy")
    throw InputError(output->string() + " is not a name for an array\nend it with .npy");
  const DataJob job = read_settings(request.with_flags(config_for_tokenizer(request.run))).data_job();
  std::vector<std::string> notes;
  const std::vector<fs::path> files = list_text_files(inputs, job, notes);
  OutputGuard guard(request.overwrite);
  for (const fs::path& file : files) guard.protect(file);
  guard.protect_inputs_of_run(request.run);
  if (output) guard.check(*output, is_npy);
  const TextCodec codec(choose_text_rule(job));
  TokenizeResult result;
  std::optional<TokenWriter> writer;
  if (output)
    writer.emplace(*output, permissions_like(*output));
  else
    result.ids.emplace();
  const auto use = [&](TokenizedItem& item) {
    if (writer && item.is_empty()) return;  // A printed list keeps a place for each line of JSON.
    if (writer) codec.add_start_and_end(item, DataRules::current);
    result.tokens += std::ssize(item.tokens);
    if (!writer && item.kind != TextItem::document) result.learned.push_back(std::move(item.is_learned));
    writer ? writer->append(item.tokens) : result.ids->push_back(std::move(item.tokens));
  };
  const TextReading reading{job.options<TextOptions>().encoding, DataRules::current, files.size() == 1,
                            job.options<TextOptions>().layout};
  const TextSummary summary = tokenize_files(files, reading, codec, use);
  if (writer && result.tokens == 0) throw InputError("the files have no text\nname other files");
  summary.settle(job, "the text", !writer, notes);
  if (writer) writer->commit();
  if (writer && summary.has_examples())
    notes.emplace_back(
        "a file of tokens does not say which are answers; data.format: text learns only those");
  for (const std::string& note : notes) request.on_note(note);
  return result;
} catch (const fs::filesystem_error& error) {
  fail_to_read(error);
}

std::vector<std::vector<int>> tokenize_texts(const fs::path& tokenizer,
                                             const std::vector<std::string>& texts) {
  const TextCodec codec(choose_text_rule(read_settings(config_for_tokenizer(tokenizer)).data_job()));
  Tokenizer::Encoder encoder(codec.tokenizer());
  std::vector<std::vector<int>> tokens;
  for (const std::string& text : texts)
    encoder.encode(text, Tokenizer::Specials::are_tokens, tokens.emplace_back());
  return tokens;
}

std::string to_json(const TokenizeResult& result) {
  if (!result.ids) return json_text({{"tokens", result.tokens}});
  const auto as_json = [](const auto& rows) {
    std::string lists;
    for (const auto& row : rows)
      lists += fmt::format("{}[{}]", lists.empty() ? "" : ",",
                           fmt::join(std::vector<int>(row.begin(), row.end()), ","));
    return "[" + lists + "]";
  };
  return fmt::format(R"({{"tokens":{},"ids":{}{}}})", result.tokens, as_json(*result.ids),
                     result.learned.empty() ? "" : R"(,"learned":)" + as_json(result.learned));
}

std::string describe(const TokenizeResult& result) {
  std::string text;
  if (result.ids) {
    for (const std::vector<int>& ids : *result.ids) text += fmt::format("{}\n", fmt::join(ids, " "));
  }
  return text + counted(result.tokens, "token") + "\n";
}

}  // namespace gputrain
