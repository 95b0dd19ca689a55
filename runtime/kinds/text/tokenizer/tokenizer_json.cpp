// Reads tokenizer.json. A setting that would change the tokens and is not supported is refused by name.
#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/kinds/text/tokenizer/tokenizer.hpp"

namespace gputrain {
namespace {

constexpr int max_token_id = 999'999;
constexpr std::size_t max_added_token_bytes = 256;
constexpr std::size_t max_split_patterns = 16;
const SortedJson plain_space{{"String", " "}};
constexpr const char* gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

[[noreturn]] void refuse_tokenizer(const std::string& what) {
  throw InputError(
      fmt::format("the tokenizer has {}, and gputrain reads only BPE on bytes, or with a fallback to "
                  "bytes\ntokenise the text with its own library, and use data.format: tokens",
                  printable(what.substr(0, 200))));
}

const SortedJson& part_of(const SortedJson& json, const char* key) {
  static const SortedJson absent;
  return json.contains(key) ? json[key] : absent;
}

// Refuses a setting that is neither absent nor the one that changes nothing.
void require_neutral(const SortedJson& json, const char* key, const SortedJson& neutral) {
  if (const SortedJson& value = part_of(json, key); !value.is_null() && value != neutral)
    refuse_tokenizer(fmt::format("{}: {}", key, value.dump()));
}

// Returns the steps of a normalizer, a pre-tokenizer or a post-processor, which may be a Sequence of them.
// NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth
std::vector<SortedJson> steps_of(const SortedJson& json, const char* list_key) {
  if (json.is_null()) return {};
  if (json.at("type") != "Sequence") return {json};
  std::vector<SortedJson> steps;
  for (const SortedJson& step : json.at(list_key))
    std::ranges::move(steps_of(step, list_key), std::back_inserter(steps));
  return steps;
}

// The file spells each byte as a visible character: as itself if it is one, and otherwise as the next one
// from U+0100 on. Returns the byte for each such character in UTF-8.
std::unordered_map<std::string, char> bytes_by_character() {
  std::unordered_map<std::string, char> bytes;
  for (int byte = 0, next = 0x100; byte < 0x100; ++byte) {
    const bool is_visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int code = is_visible ? byte : next++;
    bytes[code < 0x80 ? std::string{static_cast<char>(code)}
                      : std::string{static_cast<char>(0xc0 | code >> 6),
                                    static_cast<char>(0x80 | (code & 0x3f))}] = static_cast<char>(byte);
  }
  return bytes;
}

// Returns nothing for a name that is not spelt that way, as that of an added token need not be.
std::optional<std::string> bytes_spelt_as(const std::string& name) {
  static const std::unordered_map<std::string, char> table = bytes_by_character();
  std::string bytes;
  for (std::size_t at = 0; at < name.size();) {
    const auto found = table.find(name.substr(at, static_cast<unsigned char>(name[at]) < 0x80 ? 1 : 2));
    if (found == table.end()) return std::nullopt;
    bytes += found->second;
    at += found->first.size();
  }
  return bytes;
}

// A tokenizer of characters names the token of a single byte like <0x0A>.
std::optional<std::string> fallback_byte(const std::string& name) {
  unsigned char byte = 0;
  if (name.size() == 6) std::from_chars(&name[3], &name[5], byte, 16);
  return name.size() == 6 && name == fmt::format("<0x{:02X}>", byte)
             ? std::optional(std::string(1, static_cast<char>(byte)))
             : std::nullopt;
}

std::string with_plain_spaces(std::string name) {
  for (std::size_t at = name.find(space_mark); at != std::string::npos; at = name.find(space_mark, at))
    name.replace(at, space_mark.size(), " ");
  return name;
}

std::pair<std::string, std::string> pair_of(const SortedJson& merge) {
  if (!merge.is_string()) return {merge.at(0), merge.at(1)};
  const auto& text = merge.get_ref<const std::string&>();
  const std::size_t space = text.find(' ');
  return {text.substr(0, space), text.substr(space + 1)};
}

}  // namespace

std::string bytes_tokenizer_json() {
  SortedJson vocabulary;
  for (const auto& [character, byte] : bytes_by_character())
    vocabulary[character] = static_cast<unsigned char>(byte);
  const SortedJson byte_level{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  return SortedJson{{"version", "1.0"},
                    {"added_tokens", SortedJson::array()},
                    {"pre_tokenizer", byte_level},
                    {"decoder", byte_level},
                    {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", SortedJson::array()}}}}
      .dump();
}

Tokenizer::Tokenizer(std::string_view json) try {
  const SortedJson file = parse_json<SortedJson>(json).value_or(SortedJson());
  const SortedJson& model = file.at("model");
  // Older files leave the model's type to be told from its keys.
  const char* implied_type = model.contains("merges")       ? "BPE"
                             : model.at("vocab").is_array() ? "Unigram"
                                                            : "WordPiece";
  if (const std::string type = model.value("type", implied_type); type != "BPE")
    refuse_tokenizer("the model " + type);
  for (const SortedJson& step : steps_of(part_of(file, "normalizer"), "normalizers")) read_normalizer(step);
  for (const SortedJson& step : steps_of(part_of(file, "pre_tokenizer"), "pretokenizers"))
    read_pre_tokenizer(step);
  if (is_byte_level_ && (replaces_spaces_ || has_metaspace_ || prefix_ != Prefix::never))
    refuse_tokenizer("two ways to spell a space");
  if (is_byte_level_ == model.value("byte_fallback", false))
    refuse_tokenizer(is_byte_level_ ? "both a ByteLevel pre-tokenizer and byte_fallback"
                                    : "neither a ByteLevel pre-tokenizer nor byte_fallback");
  read_model(model);
  for (const SortedJson& token : part_of(file, "added_tokens")) read_added_token(token);
  for (const SortedJson& step : steps_of(part_of(file, "post_processor"), "processors"))
    read_post_processor(step);
} catch (const SortedJson::exception& error) {
  throw InputError(fmt::format("the tokenizer is damaged, or is not a tokenizer.json: {}\ncopy it again",
                               printable(std::string(error.what()).substr(0, 200))));
}

void Tokenizer::read_normalizer(const SortedJson& json) {
  const std::string type = json.at("type");
  if (type == "NFC")
    composes_ = true;
  else if (type == "Prepend" && json.at("prepend") == space_mark && prefix_ == Prefix::never)
    prefix_ = Prefix::even_before_a_space;
  else if (type == "Replace" && json.at("pattern") == plain_space && json.at("content") == space_mark)
    replaces_spaces_ = true;
  else
    refuse_tokenizer("the normalizer " + type);
}

void Tokenizer::read_pre_tokenizer(const SortedJson& json) {
  const std::string type = json.at("type");
  if (is_byte_level_) refuse_tokenizer("the pre-tokenizer " + type + " after ByteLevel");
  if (patterns_.size() == max_split_patterns) refuse_tokenizer("more than 16 pre-tokenizers");
  if (type == "ByteLevel") {
    is_byte_level_ = true;
    if (json.value("add_prefix_space", true)) stage_with_prefix_space_ = patterns_.size();
    if (json.value("use_regex", true)) patterns_.emplace_back(gpt2_pattern);
  } else if (type == "Digits") {
    patterns_.emplace_back(json.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
  } else if (type == "Metaspace" && patterns_.empty() && prefix_ == Prefix::never && !has_metaspace_) {
    require_neutral(json, "replacement", space_mark);
    const std::string scheme =
        json.value("add_prefix_space", true) ? json.value("prepend_scheme", "always") : "never";
    prefix_ = scheme == "always" ? Prefix::always : scheme == "first" ? Prefix::first : Prefix::never;
    has_metaspace_ = true;
    cuts_at_every_space_ = json.value("split", true);
  } else if (type == "Split") {
    // Gemma splits at spaces after it has replaced them all, which changes nothing.
    if (replaces_spaces_ && json.at("pattern") == plain_space && !json.value("invert", false)) return;
    require_neutral(json, "behavior", "Isolated");
    const bool is_literal = json.at("pattern").contains("String");
    patterns_.emplace_back(json["pattern"].at(is_literal ? "String" : "Regex").get<std::string>(),
                           is_literal);
  } else {
    refuse_tokenizer("the pre-tokenizer " + type);
  }
}

void Tokenizer::read_vocabulary_entry(const std::string& name, int id, bool skips_merges) {
  const std::optional<std::string> bytes = is_byte_level_ ? bytes_spelt_as(name) : fallback_byte(name);
  set_spelling(id, bytes ? *bytes : is_byte_level_ ? name : with_plain_spaces(name));
  if (bytes && bytes->size() == 1) byte_tokens_[static_cast<unsigned char>(bytes->front())] = id;
  if (bytes && skips_merges) whole_words_[*bytes] = id;
  if (is_byte_level_ || name.empty()) return;
  if (name.size() == character_size(name.front())) characters_[name] = id;
  for (std::size_t at = name.find(space_mark, 1); at != std::string::npos; at = name.find(space_mark, at + 1))
    joins_next_space_.set(static_cast<unsigned char>(name[at - 1]));
}

void Tokenizer::read_model(const SortedJson& json) {
  require_neutral(json, "dropout", 0);
  require_neutral(json, "continuing_subword_prefix", "");
  require_neutral(json, "end_of_word_suffix", "");
  const auto ids = json.at("vocab").get<std::unordered_map<std::string, int>>();
  const auto id_of = [&](const std::string& name) {
    const auto found = ids.find(name);
    if (found == ids.end())
      throw InputError(
          fmt::format("the tokenizer uses the token '{}', which its vocabulary lacks\ncopy it again",
                      printable(name.substr(0, 200))));
    return found->second;
  };
  byte_tokens_.fill(-1);
  const bool skips_merges = json.value("ignore_merges", false);
  if (!is_byte_level_) require_neutral(json, "ignore_merges", false);
  for (const auto& [name, id] : ids) read_vocabulary_entry(name, id, skips_merges);
  // tokenizers would give a character without such tokens the unknown one, which is no fallback to bytes.
  for (int byte = 0; byte < 0xf5 && !is_byte_level_; ++byte) {
    const bool is_covered =
        byte == 0xc0 || byte == 0xc1 || characters_.contains(std::string(1, static_cast<char>(byte)));
    if (byte_tokens_[byte] < 0 && !is_covered)
      refuse_tokenizer(fmt::format("no token <0x{:02X}> for its byte_fallback", byte));
  }
  if (const SortedJson& unknown = part_of(json, "unk_token");
      is_byte_level_ && !unknown.is_null() && std::ranges::count(byte_tokens_, -1) > 0) {
    require_neutral(json, "fuse_unk", false);
    std::ranges::replace(byte_tokens_, -1, id_of(unknown));
  }
  for (const SortedJson& merge : json.at("merges")) {
    const auto [left, right] = pair_of(merge);
    merges_.add(id_of(left), id_of(right), id_of(left + right));
  }
}

void Tokenizer::read_added_token(const SortedJson& json) {
  require_neutral(json, "single_word", false);
  const std::string content = json.at("content");
  if (content.empty() || content.size() > max_added_token_bytes)
    refuse_tokenizer("an added token that is empty or longer than 256 bytes");
  const AddedToken token{json.at("id"), json.value("special", false), json.value("lstrip", false),
                         json.value("rstrip", false)};
  set_spelling(token.id, is_byte_level_ || token.is_special ? content : with_plain_spaces(content));
  const bool is_normalized = json.value("normalized", !token.is_special);
  is_normalized ? added_after_normalizing_.add(normalized(content, true), token) : added_.add(content, token);
  if (!is_normalized || token.is_special) marks_.add(content, token);
}

// The tokens that a template puts after a text are left out, since the end token takes their place.
void Tokenizer::read_post_processor(const SortedJson& json) {
  if (json.at("type") != "TemplateProcessing") return;
  for (const SortedJson& piece : json.at("single")) {
    if (!piece.contains("SpecialToken")) return;
    for (const int id :
         json.at("special_tokens").at(piece["SpecialToken"].at("id").get<std::string>()).at("ids")) {
      if (id < 0 || id >= size() || start_tokens_.size() == 16)
        refuse_tokenizer("a start token outside its vocabulary");
      start_tokens_.push_back(id);
    }
  }
}

void Tokenizer::set_spelling(int id, const std::string& bytes) {
  if (id < 0 || id > max_token_id)
    refuse_tokenizer(fmt::format("the token {}, where the limit is {}", id, max_token_id));
  if (id >= size()) spellings_.resize(id + 1);
  spellings_[id] = bytes;
}

}  // namespace gputrain
