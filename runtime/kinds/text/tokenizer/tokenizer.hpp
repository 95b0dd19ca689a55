// A BPE tokenizer, as the tokenizers library describes one in tokenizer.json. Its symbols are bytes, as in
// GPT-2, or characters with a fallback to bytes, as in Llama 2.
#pragma once

#include <array>
#include <bitset>
#include <map>
#include <optional>
#include <set>

#include "runtime/base/json.hpp"
#include "runtime/kinds/text/tokenizer/bpe.hpp"
#include "runtime/kinds/text/tokenizer/split_pattern.hpp"

namespace gputrain {

constexpr std::size_t max_tokenizer_bytes = 64 << 20;

// Returns the tokenizer.json of the tokenizer whose tokens are the bytes.
std::string bytes_tokenizer_json();

// A tokenizer of characters spells a space as this character.
constexpr std::string_view space_mark = "\u2581";
std::string with_space_marks(std::string_view text);

struct TextSpan {
  std::size_t begin = 0, end = 0;
};

class Tokenizer {
 public:
  // Whether a special token's name in a text, such as <|endoftext|>, stands for that token.
  enum class Specials { are_text, are_tokens };
  // Says the same for the name at one place.
  using IsToken = std::function<bool(const TextSpan&)>;

  // Makes the tokenizer whose tokens are the 256 bytes.
  Tokenizer();
  // Throws an InputError that names what is not supported.
  explicit Tokenizer(std::string_view json);

  int size() const { return static_cast<int>(spellings_.size()); }
  // Returns the bytes of the tokens, which may end within a character. An unknown token has none.
  std::string decode(std::span<const int> tokens) const;
  std::optional<int> find_added(const std::string& name) const;
  // Returns the added tokens that the text names.
  std::set<int> find_added_in(std::string_view text) const;
  // Returns the first name of a special token in the text.
  std::optional<std::string> find_special_in(std::string_view text) const;
  // Returns the tokens that the tokenizer puts before every text.
  const std::vector<int>& start_tokens() const { return start_tokens_; }

  // Encodes texts in one thread, and remembers the words that it has seen.
  class Encoder {
   public:
    explicit Encoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

    // Appends the tokens of a text in UTF-8. A tokenizer of characters puts a space before a text, unless
    // that `continues` another. Throws InputError.
    void encode(std::string_view text, Specials specials, std::vector<int>& tokens, bool continues = false);
    // Does the same, and returns whether each token has text of one of the `spans`, which are in order.
    std::vector<bool> encode_spans(std::string_view text, const IsToken& is_token,
                                   const std::vector<TextSpan>& spans, std::vector<int>& tokens);
    // Returns how many bytes of the texts the vocabulary lacks. They are left out, as in tokenizers.
    std::int64_t dropped_bytes() const { return dropped_bytes_; }

   private:
    enum class Place { starts_text, follows_token, continues_text };

    void encode_stretch(std::string_view text, Specials specials, Place place, std::vector<int>& tokens);
    void mark_stretch(std::string_view text, Place place, const std::vector<TextSpan>& spans,
                      std::vector<int>& tokens, std::vector<bool>& marks);
    void split_into_words(std::string_view text, std::size_t stage, std::vector<int>& tokens);
    void split_at_spaces(std::string_view text, std::vector<int>& tokens);
    std::vector<int> symbols_of(std::string_view word) const;
    void encode_word(std::string_view word, std::vector<int>& tokens);

    const Tokenizer& tokenizer_;
    std::unordered_map<std::string, std::vector<int>> known_words_;
    std::int64_t dropped_bytes_ = 0;
  };

 private:
  struct AddedToken {
    int id = 0;
    bool is_special = false, strips_left = false, strips_right = false;
  };

  // These tokens are found by their names, before a text is split into words.
  struct AddedTokens {
    std::map<std::string, AddedToken, std::less<>> by_name;
    std::set<std::size_t, std::greater<>> lengths;
    std::bitset<256> first_bytes;

    // Calls `visit` for each of them in the text, and with the token -1 for each stretch between them.
    void cut(std::string_view text, const IsToken& is_token,
             const std::function<void(const TextSpan&, int token)>& visit) const;
    void add(const std::string& name, const AddedToken& token);
  };

  // When a tokenizer of characters puts a space before a stretch of text.
  enum class Prefix { never, first, always, even_before_a_space };

  std::string normalized(std::string_view text, bool gets_prefix) const;
  void read_normalizer(const SortedJson& json);
  void read_pre_tokenizer(const SortedJson& json);
  void read_vocabulary_entry(const std::string& name, int id, bool skips_merges);
  void read_model(const SortedJson& json);
  void read_added_token(const SortedJson& json);
  void read_post_processor(const SortedJson& json);
  void set_spelling(int id, const std::string& bytes);

  // A conversation is cut at `marks_`, which has every token of added_ and the special ones of the other.
  AddedTokens added_, added_after_normalizing_, marks_;
  bool composes_ = false;
  bool replaces_spaces_ = false;  // True if the vocabulary spells a space as U+2581.
  bool has_metaspace_ = false, cuts_at_every_space_ = false;
  Prefix prefix_ = Prefix::never;
  std::vector<SplitPattern> patterns_;  // Each splits the pieces of the one before.
  // The pieces that enter this stage get a space before them, unless they have one.
  std::optional<std::size_t> stage_with_prefix_space_;
  bool is_byte_level_ = false;
  std::array<int, 256> byte_tokens_{};                // A byte that the vocabulary lacks has -1.
  std::unordered_map<std::string, int> characters_;   // Empty if the symbols are bytes.
  std::bitset<256> joins_next_space_;                 // The bytes that some token has just before a space.
  std::unordered_map<std::string, int> whole_words_;  // The vocabulary, if its words skip the merges.
  Merges merges_;
  std::vector<std::string> spellings_;
  std::vector<int> start_tokens_;
};

}  // namespace gputrain
