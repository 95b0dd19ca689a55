#include "runtime/kinds/text/text_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/meter.hpp"
#include "runtime/base/text.hpp"
#include "runtime/os/cpu_affinity.hpp"

namespace gputrain {
namespace {

constexpr std::size_t chunk_bytes = 256 << 10;

// Whole lines of one file, which one thread tokenises.
struct Chunk {
  std::shared_ptr<const TextSource> source;
  std::size_t begin = 0, end = 0;
  std::vector<std::pair<std::size_t, TokenizedItem>> items;  // Each has the offset of its line.
  TextSummary summary;
  std::exception_ptr error;
};

class FileTokenizer {
 public:
  FileTokenizer(const TextCodec& codec, const TextReading& reading,
                const std::function<void(TokenizedItem&)>& use)
      : codec_(codec),
        reading_(reading),
        use_(use),
        encoders_(usable_cpu_count(), Tokenizer::Encoder(codec.tokenizer())) {}

  TextSummary run(const std::vector<fs::path>& files) {
    const auto size_of_file = [](const fs::path& file) {
      return std::max<std::int64_t>(FileStamp::of(file).size, 0);
    };
    std::uint64_t total = 0;
    for (const fs::path& file : files) total += size_of_file(file);
    std::uint64_t done = 0;
    std::size_t queued = 0;
    for (const fs::path& file : files) {
      const std::uint64_t size = size_of_file(file);
      const auto source = std::make_shared<const TextSource>(read_text_source(file, reading_));
      const std::string& text = source->text;
      summary_.bytes += std::ssize(text);
      for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
        end = end_of_chunk(text, begin, source->has_rows);
        chunks_.push_back({source, begin, end});
        if ((queued += end - begin) < 16 * chunk_bytes * encoders_.size()) continue;
        finish_chunks();
        queued = 0;
        report_file_progress("tokenising", std::min(done + size * end / text.size(), total), total);
      }
      done += size;
    }
    finish_chunks();
    report_file_progress("tokenising", total, total);
    for (const Tokenizer::Encoder& encoder : encoders_) summary_.dropped_bytes += encoder.dropped_bytes();
    return summary_;
  }

 private:
  std::size_t end_of_chunk(std::string_view text, std::size_t begin, bool is_json) {
    for (std::size_t at = text.find('\n', begin + chunk_bytes); at < text.size() - 1;
         at = text.find('\n', at + 256)) {
      if (is_json || can_cut_after(text, at)) return at + 1;
    }
    return text.size();
  }

  // Plain text may be cut at a line break between visible characters, if that changes none of the tokens
  // around it.
  bool can_cut_after(std::string_view text, std::size_t line_break) {
    const auto is_visible = [](unsigned char byte) { return byte > ' '; };
    const auto start_of_character = [&](std::size_t at) {
      while (at < text.size() && (text[at] & 0xc0) == 0x80) ++at;
      return at;
    };
    const std::size_t cut = line_break + 1;
    const std::size_t last_visible = text[line_break - 1] == '\n' ? line_break - 2 : line_break - 1;
    if (!is_visible(text[last_visible]) || !is_visible(text[cut])) return false;
    const std::size_t first = start_of_character(cut - 64);
    const std::size_t last = start_of_character(std::min(cut + 64, text.size()));
    const auto encode = [&](std::size_t from, std::size_t to, std::vector<int>& tokens) {
      encoders_.front().encode(text.substr(from, to - from), Tokenizer::Specials::are_tokens, tokens, true);
    };
    std::vector<int> together;
    std::vector<int> apart;
    encode(first, last, together);
    encode(first, cut, apart);
    encode(cut, last, apart);
    return together == apart;
  }

  void tokenize(Chunk& chunk, Tokenizer::Encoder& encoder) const {
    const std::string_view text = std::string_view(chunk.source->text).substr(0, chunk.end);
    if (!chunk.source->has_rows)
      return encoder.encode(text.substr(chunk.begin), Tokenizer::Specials::are_tokens,
                            chunk.items.emplace_back().second.tokens, chunk.begin > 0);
    for (std::size_t begin = chunk.begin, end = 0; begin < text.size(); begin = end + 1) {
      end = std::min(text.find('\n', begin), text.size());
      const std::string_view line = text.substr(begin, end - begin);
      try {
        if (trimmed(line).empty()) continue;
        const TextItem row = parse_text_item(line, reading_.layout, reading_.rules < DataRules::version_3);
        chunk.items.emplace_back(begin, codec_.encode(row, encoder));
        chunk.summary.count(row, chunk.items.back().second, codec_.tokenizer());
      } catch (const InputError& error) {
        throw InputError(chunk.source->name_line_at(begin) + " " + error.what());
      }
    }
  }

  // An error waits for the chunks before it, so that the first bad line is the one that is named.
  void finish_chunks() {
    std::atomic<std::size_t> next = 0;
    const auto work = [&](std::size_t thread) {
      for (std::size_t i = next++; i < chunks_.size(); i = next++) {
        try {
          tokenize(chunks_[i], encoders_[thread]);
        } catch (const InputError&) {
          chunks_[i].error = std::current_exception();
        }
      }
    };
    pool_.for_each(encoders_.size(), work).get();
    for (Chunk& chunk : chunks_) {
      for (auto& [offset, item] : chunk.items) {
        check_kind(item.kind, chunk, offset);
        chunk.source->has_rows ? use_(item)
                               : continue_document(item.tokens, chunk.end == chunk.source->text.size());
      }
      if (chunk.error) std::rethrow_exception(chunk.error);
      summary_.add(chunk.summary);
    }
    chunks_.clear();
  }

  void check_kind(TextItem::Kind kind, const Chunk& chunk, std::size_t offset) {
    summary_.has_documents |= kind == TextItem::document;
    summary_.has_completions |= kind == TextItem::completion;
    summary_.has_conversations |= kind == TextItem::conversation;
    if (summary_.has_documents && summary_.has_examples())
      throw InputError(fmt::format(
          "{} is {}\ntrain on one kind at a time, or write the text as a completion with an empty prompt",
          chunk.source->name_line_at(offset),
          kind == TextItem::document ? "plain text, after prompts or conversations"
                                     : "a prompt or a conversation, after plain text"));
  }

  // The line break after a file's last end token is no document.
  void continue_document(const std::vector<int>& tokens, bool ends_file) {
    const auto finish = [&] {
      TokenizedItem item{TextItem::document, std::exchange(document_, {})};
      if (!item.is_empty()) use_(item);
    };
    bool follows_end_token = false;
    for (const int token : tokens) {
      follows_end_token |= token == codec_.end_token();
      token == codec_.end_token() ? finish() : document_.push_back(token);
    }
    if (ends_file && follows_end_token && document_.size() == 1 &&
        codec_.tokenizer().decode(document_) == "\n")
      document_.clear();
    if (ends_file) finish();
  }

  const TextCodec& codec_;
  const TextReading& reading_;
  const std::function<void(TokenizedItem&)>& use_;
  std::vector<Tokenizer::Encoder> encoders_;  // One for each thread.
  nn::ThreadPool pool_{static_cast<int>(encoders_.size())};
  std::vector<Chunk> chunks_;
  std::vector<int> document_;  // The tokens of a .txt file since the last end token.
  TextSummary summary_;
};

}  // namespace

TextSummary tokenize_files(const std::vector<fs::path>& files, const TextReading& reading,
                           const TextCodec& codec, const std::function<void(TokenizedItem&)>& use) {
  return FileTokenizer(codec, reading, use).run(files);
}

}  // namespace gputrain
