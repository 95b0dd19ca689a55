// Loads the data sets whose samples are tokens.
#include <fmt/format.h>

#include <numeric>

#include "nn/graph/attention_ops.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/data/split.hpp"
#include "runtime/kinds/arrays/host_data.hpp"
#include "runtime/kinds/arrays/targets.hpp"
#include "runtime/kinds/text/options.hpp"
#include "runtime/kinds/text/packed_examples.hpp"
#include "runtime/kinds/text/text_rule.hpp"
#include "runtime/kinds/text/token_stream.hpp"

namespace gputrain {
namespace {

// Files with more tokens than this are streamed. Only some of their windows are looked at beforehand, so that
// a run starts at once.
constexpr std::int64_t max_tokens_to_scan = 1 << 25;
constexpr int windows_to_sample = 256;

// Fills in one sample. Validation samples are numbered after the training samples.
using ReadSample = std::function<void(std::int64_t sample, std::span<int> input, std::span<int> target)>;

int count_documents(std::span<const int> tokens, int end_token) {
  int count = 0;
  for (int i = 0; i < std::ssize(tokens); ++i)
    count += nn::starts_document(tokens.data(), i, end_token) ? 1 : 0;
  return count;
}

class TokenLoader {
 public:
  explicit TokenLoader(const DataJob& job)
      : job_(job), tokens_(job.options<TextOptions>()), vocabulary_(job.data.classes) {
    if (const auto& model = job.model.tokens; model && !vocabulary_) vocabulary_ = model->vocabulary;
  }

  Dataset load() && {
    read_format();
    if (layout().end_token >= layout().output.c)
      job_.refuse("data.end_token", fmt::format("is outside the vocabulary, which has the tokens 0 to "
                                                "{}\nuse the one that ends the data's documents",
                                                layout().output.c - 1));
    dataset_.predicts_next_token = !job_.data.keys.paths.empty();  // A host has labels of its own.
    return std::move(dataset_);
  }

 private:
  void read_format() {
    if (job_.data.format == "text" && job_.use != DataUse::train_on_host_batches) return load_text();
    keep_tokenizer();
    if (job_.use == DataUse::train_on_host_batches) return describe_batches();
    if (job_.data.format == "host") return load_host_arrays();
    if (job_.data.format == "synthetic") return make_synthetic();
    load_files(list_token_sets(job_, dataset_.notes), tokens_.end_token.value_or(-1));
  }

  nn::DataLayout& layout() { return description_.layout; }

  // Tokens need no tokenizer. The weights carry one if it can be had, so that they can generate text.
  void keep_tokenizer() try {
    const TextRule rule = choose_text_rule(job_);
    description_.schema.attachment = rule;
    if (!tokens_.tokenizer) return;
    const TextCodec codec(rule);
    choose_vocabulary_for(codec.tokenizer());
    check_tokenizer_suits_weights(codec);
  } catch (const InputError&) {
    if (tokens_.tokenizer) throw;
  }

  // Until the vocabulary is known, every token counts as valid.
  void describe(int context, std::int64_t train_samples, std::int64_t val_samples) {
    if (train_samples + val_samples >= std::int64_t{1} << 31)
      job_.refuse("data.context",
                  "cuts the tokens into 2^31 windows or more\nraise it, or use a part of the data");
    if (job_.use == DataUse::train) check_enough_to_train(job_, train_samples);
    layout() = nn::DataLayout::of_tokens(context, vocabulary_.value_or(max_classes));
    layout().train_samples = job_.use == DataUse::train ? static_cast<int>(train_samples) : 0;
    layout().val_samples = static_cast<int>(val_samples);
    layout().end_token = tokens_.end_token.value_or(-1);
    description_.schema.state["tokens"] = {
        {"end_token", layout().end_token < 0 ? Json() : Json(layout().end_token)}, {"examples", false}};
    description_.input_normalization = description_.target_normalization = Normalization::none(1);
    description_.ignored = ignored_targets(job_, {}, layout().target);
  }

  // Returns how many of the training data's samples are validated on instead. They are the last ones, so that
  // hardly any document is on both sides.
  std::int64_t count_held_out(std::int64_t samples) const {
    return job_.use == DataUse::evaluate_all
               ? samples
               : std::llround(static_cast<double>(samples) * job_.data.val_fraction);
  }

  int require_vocabulary() const {
    if (!vocabulary_) job_.refuse("data.classes", "is missing\ngive the number of tokens in the vocabulary");
    return *vocabulary_;
  }

  void describe_batches() {
    const auto& model = job_.model.tokens;
    if (!tokens_.context && !model)
      job_.refuse("data.context", "is missing\ngive the number of tokens in a sample");
    require_vocabulary();
    describe(tokens_.context.value_or(
                 std::min(model.value_or(nn::TokenLimits{}).context, nn::TokenLimits::usual_context)),
             0, 0);
    layout().train_samples = std::max(job_.data.samples, job_.batch_size);
    layout().mode = nn::DataMode::hosted;
  }

  void make_synthetic() {
    const int vocabulary = require_vocabulary();
    const std::int64_t held_out = count_held_out(job_.data.samples);
    const std::int64_t kept = job_.data.samples - held_out;
    describe(tokens_.context.value_or(0), kept, held_out);
    const nn::RandomKey key = nn::random_key(job_.data.split_seed, nn::RandomUse::synthetic_data);
    scan([&](std::int64_t sample, std::span<int> input, std::span<int> target) {
      const nn::RandomKey row = key.at(sample + kept - layout().train_samples);
      for (std::size_t i = 0; i < input.size(); ++i) {
        input[i] = row.at(i).below(vocabulary);
        target[i] = row.at(i + 1).below(vocabulary);
      }
    });
  }

  void load_host_arrays() {
    const SourceArrays arrays = read_host_arrays(job_, tokens_.arrays);
    const ArrayPair& val = arrays.val ? *arrays.val : arrays.train;
    const std::int64_t context = tokens_.context.value_or(arrays.train.inputs.dimensions.back());
    for (const Array* array : {&arrays.train.inputs, &arrays.train.targets, &val.inputs, &val.targets}) {
      if (array->dimensions != nn::Dims{array->samples(), context} || context < 2 ||
          array->type.kind == ElementType::floating)
        throw InputError(
            fmt::format("{} have the shape {}\ntokens and their labels are integers, with a row of "
                        "data.context for each sample",
                        array->name, nn::format_dims(array->dimensions)));
    }
    const auto hash = [&](const Array& inputs) {
      std::vector<std::uint64_t> hashes(inputs.samples());
      std::vector<double> row(context);
      for (std::int64_t i = 0; i < inputs.size(); ++i) {
        row[i % context] = inputs.at(i);
        if ((i + 1) % context == 0) hashes[i / context] = hash_of(row);
      }
      return hashes;
    };
    const auto hash_both = [&] { return RowHashes{hash(arrays.train.inputs), hash(val.inputs)}; };
    const Split split =
        split_rows(job_,
                   {.count = arrays.train.inputs.samples(),
                    .val_count = arrays.val ? std::optional(val.inputs.samples()) : std::nullopt,
                    .hash = hash_both,
                    .holds_out_last = true,
                    .is_val_the_training_set = arrays.is_val_the_training_set()},
                   dataset_);
    const std::int64_t rows = std::ssize(split.train);
    describe(static_cast<int>(context), rows, std::ssize(split.val));
    scan([&](std::int64_t sample, std::span<int> input, std::span<int> target) {
      const ArrayPair& pair = sample < rows ? arrays.train : val;
      const std::int64_t first = (sample < rows ? split.train[sample] : split.val[sample - rows]) * context;
      copy_tokens(pair.inputs, first, layout(), {}, input);
      copy_tokens(pair.targets, first, layout(), description_.ignored, target);
    });
  }

  void load_text() {
    const TextCodec codec(choose_text_rule(job_));
    description_.schema.attachment = codec.rule();
    choose_vocabulary_for(codec.tokenizer());
    check_tokenizer_suits_weights(codec);
    const TokenSets sets = list_token_sets(job_, dataset_.notes);
    const TextReading reading{tokens_.encoding, job_.rules(),
                              sets.train.size() == 1 && (sets.val.empty() || sets.val == sets.train),
                              tokens_.layout};
    const auto tokenize = [&](const char* key, const std::vector<fs::path>& files) {
      CachedText text = tokenize_once(files, reading, codec);
      text.summary.settle(job_, key, false, dataset_.notes);
      if (!text.summary.has_documents && !text.summary.has_examples())
        job_.refuse(key, "has no text\nname other files");
      return text;
    };
    const CachedText train = tokenize("data.train", sets.train);
    const auto val = tokens_.val.empty() ? std::nullopt : std::optional(tokenize("data.val", sets.val));
    if (val && val->summary.has_documents != train.summary.has_documents)
      job_.refuse(
          "data.val",
          "and data.train must both be plain text, or both prompts or conversations\nname other files");
    check_has_end_token(codec, train.summary);
    if (train.summary.has_conversations) description_.schema.attachment["knows_chat"] = true;
    if (train.summary.has_conversations && job_.starts_a_run() && job_.model_weights && job_.model.tokens) {
      if (const std::vector<int> marks = codec.untrained_marks(); !marks.empty())
        description_.fitted_keys["model.lora.tokens"] = json_text(marks);
    }
    store_row_keys();
    if (!val && job_.rules() >= DataRules::version_3)
      dataset_.properties[data_key::split_text_checksum] = train.checksum;
    if (!train.summary.has_documents) return load_examples(train, val, sets.share_named_files);
    if (!tokens_.end_token) tokens_.end_token = codec.end_token();
    dataset_.temporary_files = {train.owner, val.value_or(train).owner};
    load_files({{train.file}, val ? std::vector{val->file} : std::vector<fs::path>(), sets.share_named_files},
               codec.end_token().value_or(-1));
  }

  // `eval --data` reads another file by these keys.
  void store_row_keys() {
    Json keys;
    if (!tokens_.layout.columns.empty()) keys["columns"] = tokens_.layout.columns;
    if (!tokens_.layout.ignored.empty()) keys["ignore"] = tokens_.layout.ignored;
    if (tokens_.accepts_spelt_tokens) keys["special_tokens"] = "text";
    if (!keys.is_null()) description_.schema.state["row_keys"] = keys;
  }

  void check_has_end_token(const TextCodec& codec, const TextSummary& text) {
    if (codec.end_token() || codec.rule().tokenizer.empty() ||
        (text.has_conversations && !text.has_completions))
      return;
    constexpr const char* remedy = "name one as eos_token in its tokenizer_config.json";
    if (text.has_completions && job_.starts_a_run())
      throw InputError(
          fmt::format("the tokenizer has no end token, so no completion would ever end\n{}", remedy));
    dataset_.notes.push_back(fmt::format(
        "the tokenizer has no end token, so the model will not learn where a text ends; {}", remedy));
  }

  // A tokenizer may add tokens, but giving old ones new meanings would undo what the weights have learned.
  void check_tokenizer_suits_weights(const TextCodec& codec) const {
    if (!tokens_.tokenizer || !job_.model_weights || !job_.starts_a_run()) return;
    const std::optional<TextRule> own = find_text_rule(*job_.model_weights);
    if (!own || own->tokenizer == codec.rule().tokenizer) return;
    std::optional<TextCodec> trained;
    try {
      trained.emplace(*own);
    } catch (const InputError&) {
      return;  // gputrain cannot read that tokenizer, which may be why the config names another.
    }
    const int count = trained->tokenizer().size();
    const auto differs = [&](int token) {
      return trained->tokenizer().decode({&token, 1}) != codec.tokenizer().decode({&token, 1});
    };
    // Variants of one model may spell a few spare tokens differently.
    if (const std::int64_t changed = std::ranges::count_if(all_rows(count), differs); 20 * changed > count)
      job_.refuse(
          "data.tokenizer",
          fmt::format("gives {} of the weights' {} tokens another meaning\nremove it, or train from scratch",
                      changed, count));
  }

  // A model from scratch has the tokenizer's vocabulary, unless the config gives it another.
  void choose_vocabulary_for(const Tokenizer& tokenizer) {
    const auto& model = job_.model.tokens;
    if (!job_.data.classes && !(model && (model->states_vocabulary || job_.model_weights)))
      vocabulary_ = tokenizer.size();
    if (tokenizer.size() > require_vocabulary())
      job_.refuse("data.tokenizer",
                  fmt::format("has {} tokens, and the model only {}\nuse the model's own tokenizer; a new "
                              "run from scratch may instead leave out vocab_size and data.classes",
                              tokenizer.size(), require_vocabulary()));
  }

  void load_examples(const CachedText& train, const std::optional<CachedText>& val, bool share_named_files) {
    const PackedExamples examples(job_, train, val, share_named_files, dataset_);
    if (tokens_.end_token && job_.use == DataUse::train)
      job_.refuse("data.end_token", "is for documents, and examples always stand alone\nremove it");
    tokens_.end_token.reset();

    describe(examples.context(), examples.train_rows(), examples.val_rows());
    layout().end_token = PackedExamples::separator;
    description_.schema.state["tokens"]["examples"] = true;
    description_.fitted_keys["data.context"] = std::to_string(examples.context());
    constexpr double tokens_per_step = 16'384;
    description_.largest_default_batch =
        std::max(1, static_cast<int>(std::lround(tokens_per_step / examples.context())));
    scan([&](std::int64_t sample, std::span<int> input, std::span<int> target) {
      examples.read(sample, input, target);
      mark_ignored(description_.ignored, target);
    });
  }

  // Each prompt is the start of a window, from the last one back.
  std::vector<SamplePrompt> choose_prompts(const TokenWindows& windows) {
    const int length = std::min(layout().input.w / 2, 16);
    const std::int64_t samples = layout().train_samples + layout().val_samples;
    std::vector<SamplePrompt> prompts(std::min<std::size_t>(SamplePrompt::count, samples));
    for (std::int64_t i = 0; i < std::ssize(prompts); ++i) {
      prompts[i] = {std::vector<int>(length), std::vector<int>(std::min(layout().input.w - length, 48))};
      windows.read(layout(), samples - 1 - i, 0, prompts[i].tokens);
      windows.read(layout(), samples - 1 - i, length, prompts[i].expected);
    }
    return prompts;
  }

  // Looks for validation text that training has too, and returns how many windows are held out. Copies of
  // those are not learned. If most of the text is such copies, nothing is held out.
  std::int64_t keep_copies_apart(TokenWindows& windows, std::int64_t held_out, int end_token) {
    if (!windows.val.files().empty()) {
      check_overlap(job_, count_copied_tokens(windows.train, windows.val, end_token), windows.val.size(),
                    "token", dataset_.notes);
      return 0;
    }
    if (held_out == 0) return 0;
    const std::int64_t first = (windows.train.count_windows(*tokens_.context) - held_out) * *tokens_.context;
    std::vector<TokenRange> copies = find_copies_of_held_out(windows.train, first, end_token);
    if (2 * count_tokens(copies) > first) return 0;
    if (const std::int64_t tokens = count_tokens(copies); tokens > 0)
      dataset_.notes.push_back(
          fmt::format("training leaves out {} of text that is held out too", counted(tokens, "token")));
    windows.held_out_copies = std::move(copies);
    return held_out;
  }

  void load_files(const TokenSets& sets, int end_token) {
    const int context = tokens_.context.value_or(0);
    TokenWindows windows{TokenStream(sets.train), TokenStream(sets.val)};
    for (const auto& [key, stream] : {std::pair("data.train", &windows.train), {"data.val", &windows.val}}) {
      if (!stream->files().empty() && stream->count_windows(context) == 0)
        job_.refuse(key, fmt::format("has {}, and a window needs {}\nlower data.context, or use more tokens",
                                     counted(stream->size(), "token"), context + 1));
    }
    const std::int64_t count = windows.train.count_windows(context);
    const bool is_large = windows.train.size() + windows.val.size() > max_tokens_to_scan;
    std::int64_t held_out = sets.val.empty() ? count_held_out(count) : 0;
    dataset_.has_given_validation = !sets.val.empty();
    if (sets.share_named_files)
      dataset_.notes.emplace_back("the same data is both trained and validated on");
    else if (minds_copies(job_) && (!is_large || job_.data.format == "text"))
      held_out = keep_copies_apart(windows, held_out, end_token);
    windows.first_val_window = tokens_.val.empty() ? count - held_out : 0;
    describe(context, count - held_out, held_out + windows.val.count_windows(context));

    if (is_large) require_vocabulary();
    if (is_large || job_.data.stream) description_.storage = DataDescription::files;
    scan(
        [&](std::int64_t sample, std::span<int> input, std::span<int> target) {
          windows.read(layout(), sample, 0, input);
          std::ranges::copy(input.subspan(1), target.begin());
          windows.read(layout(), sample, context, target.last(1));
          windows.hide_copies(layout(), sample, target);
          mark_ignored(description_.ignored, target);
        },
        is_large);
    if (!vocabulary_)
      dataset_.notes.push_back(
          fmt::format("the largest of the {} tokens makes the vocabulary {}; data.classes sets it",
                      windows.train.size() + windows.val.size(), layout().output.c));
    if (job_.data.format == "text") dataset_.prompts = choose_prompts(windows);
    if (description_.reads_files()) dataset_.samples = make_token_catalog(windows);
  }

  // Checks all samples or only some, takes their checksums, and stores them unless they are streamed.
  void scan(const ReadSample& read, bool takes_only_some = false) {
    const bool stores = !description_.reads_files();
    if (stores) dataset_.samples = description_.make_storage();
    std::byte* memory = dataset_.samples.data();
    std::vector<int> input(layout().input.w);
    std::vector<int> target(input.size());
    int largest = std::max(layout().end_token, 1);
    std::vector<int> documents;
    const auto scan_part = [&](std::int64_t first, std::int64_t count, const char* inputs_key,
                               const char* targets_key) {
      std::array<Checksum, 2> sums;
      const std::int64_t visits = takes_only_some ? std::min<std::int64_t>(count, windows_to_sample) : count;
      for (std::int64_t visit = 0; visit < visits; ++visit) {
        const std::int64_t sample = first + visit * count / visits;
        read(sample, input, target);
        largest = std::max({largest, std::ranges::max(input), std::ranges::max(target)});
        documents.push_back(count_documents(input, layout().end_token));
        sums[0].add(std::as_bytes(std::span(input)));
        sums[1].add(std::as_bytes(std::span(target)));
        if (!stores) continue;
        std::ranges::copy(input, reinterpret_cast<int*>(memory + description_.input_offset(sample)));
        std::ranges::copy(target, reinterpret_cast<int*>(memory + description_.target_offset(sample)));
      }
      dataset_.properties.insert({{inputs_key, sums[0].text()}, {targets_key, sums[1].text()}});
    };
    scan_part(0, layout().train_samples, data_key::train_inputs_checksum, data_key::train_targets_checksum);
    scan_part(layout().train_samples, layout().val_samples, data_key::val_inputs_checksum,
              data_key::val_targets_checksum);
    layout().output.c = vocabulary_.value_or(largest + 1);
    if (documents.empty()) return;
    layout().most_documents = std::ranges::max(documents);
    layout().mean_documents = static_cast<float>(std::reduce(documents.begin(), documents.end(), 0.0) /
                                                 static_cast<double>(documents.size()));
  }

  const DataJob& job_;
  TextOptions tokens_;
  std::optional<int> vocabulary_;  // If empty, the largest token decides.
  Dataset dataset_;
  DataDescription& description_ = dataset_.description;
};

}  // namespace

Dataset load_tokens(const DataJob& job) { return TokenLoader(job).load(); }

}  // namespace gputrain
