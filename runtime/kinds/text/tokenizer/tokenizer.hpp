// A byte-level BPE tokenizer, as the tokenizers library describes one in tokenizer.json.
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

class Tokenizer {
 public:
  // Whether a special token's name in a text, such as <|endoftext|>, stands for that token.
  enum class Specials { are_text, are_tokens };

  // Makes the tokenizer whose tokens are the 256 bytes.
  Tokenizer();
  // Throws an InputError that names what is not supported.
  explicit Tokenizer(std::string_view json);

  int size() const { return static_cast<int>(spellings_.size()); }
  // Returns the bytes of the tokens, which may end within a character. An unknown token has none.
  std::string decode(std::span<const int> tokens) const;
  std::optional<int> find_added(const std::string& name) const;
  // Returns the tokens that the tokenizer puts before every text.
  const std::vector<int>& start_tokens() const { return start_tokens_; }

  // Encodes texts in one thread, and remembers the words that it has seen.
  class Encoder {
   public:
    explicit Encoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

    // Appends the tokens of a text in UTF-8. Throws InputError.
    void encode(std::string_view text, Specials specials, std::vector<int>& tokens);
    // Returns how many bytes of the texts the vocabulary lacks. They are left out, as in tokenizers.
    std::int64_t dropped_bytes() const { return dropped_bytes_; }

   private:
    void split_into_words(std::string_view text, std::size_t stage, std::vector<int>& tokens);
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

    // Appends those that the text has, and calls `encode` for the stretches between them.
    void cut(std::string_view text, Specials specials, std::vector<int>& tokens,
             const std::function<void(std::string_view)>& encode) const;
  };

  void read_pre_tokenizer(const SortedJson& json);
  void read_model(const SortedJson& json);
  void read_added_token(const SortedJson& json);
  void read_post_processor(const SortedJson& json);
  void set_spelling(int id, const std::string& bytes);

  AddedTokens added_, added_after_composing_;
  bool composes_ = false;
  std::vector<SplitPattern> patterns_;  // Each splits the pieces of the one before.
  // The pieces that enter this stage get a space before them, unless they have one.
  std::optional<std::size_t> stage_with_prefix_space_;
  bool is_byte_level_ = false;
  std::array<int, 256> byte_tokens_{};                // A byte that the vocabulary lacks has -1.
  std::unordered_map<std::string, int> whole_words_;  // The vocabulary, if its words skip the merges.
  Merges merges_;
  std::vector<std::string> spellings_;
  std::vector<int> start_tokens_;
};

}  // namespace gputrain
