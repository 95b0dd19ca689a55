#include "runtime/data/text_cache.hpp"

#include <fmt/ranges.h>
#include <sys/stat.h>

#include "runtime/base/hash.hpp"
#include "runtime/base/scratch_folder.hpp"
#include "runtime/formats/token_file.hpp"

namespace gputrain {
namespace {

// Increase this version whenever the same text would give another file than before.
constexpr int text_cache_version = 1;

// The time of the last change to a file's status shows a write even if its other time was set back.
std::string stamp_of_text(const fs::path& file) {
  struct stat status {};
  stat(file.c_str(), &status);
  return fmt::format("{} {} {}.{} {}.{}\n", file.string(), status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

// An entry is named after all that its tokens depend on. It thus never changes while another job reads it.
std::string name_of_entry(const std::vector<std::string>& stamps, const std::optional<std::string>& encoding,
                          const TextRule& rule) {
  const std::string key = json_text({text_cache_version, encoding.value_or(""), rule.end_token,
                                     rule.chat_format, rule.system_prompt, rule.tokenizer}) +
                          fmt::format("{}", fmt::join(stamps, ""));
  return fmt::format("{:016x}{}", std::hash<std::string>()(key), fingerprint(key));
}

fs::path summary_file(fs::path tokens) { return tokens.replace_extension(".json"); }

// Returns nothing if the entry is absent or damaged.
std::optional<TextSummary> read_entry(const fs::path& file) try {
  const Json json = parse_json(read_file(summary_file(file), "the cache", 1 << 10)).value_or(Json());
  if (TokenFile(file).size() != json.at("tokens")) return std::nullopt;
  return TextSummary{json.at("documents"), json.at("completions"), json.at("conversations"),
                     json.at("dropped_bytes")};
} catch (const std::exception&) {
  return std::nullopt;
}

void flag_example(TokenizedItem& item) {
  for (std::size_t i = 0; i < item.is_learned.size(); ++i)
    item.tokens[i] |= (item.is_learned[i] ? is_learned_flag : 0) | (i == 0 ? starts_example_flag : 0);
}

bool can_write_to(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return access(folder.c_str(), W_OK) == 0;
}

}  // namespace

CachedText tokenize_once(const std::vector<fs::path>& files, const std::optional<std::string>& encoding,
                         const TextCodec& codec) {
  std::vector<std::string> stamps(files.size());
  std::ranges::transform(files, stamps.begin(), stamp_of_text);
  const std::string name = name_of_entry(stamps, encoding, codec.rule()) + ".npy";
  const std::optional<fs::path> cache = xdg_folder("XDG_CACHE_HOME", ".cache");
  CachedText text{cache.value_or("") / "tokens" / name};
  const auto is_cached = [&] {
    const std::optional<TextSummary> summary = cache ? read_entry(text.file) : std::nullopt;
    text.summary = summary.value_or(TextSummary{});
    return summary.has_value();
  };
  if (is_cached()) return text;
  if (!cache || !can_write_to(text.file.parent_path())) {
    const auto scratch = std::make_shared<ScratchFolder>();
    text = {fs::path(scratch->path()) / name, {}, scratch};
  }
  const FileDescriptor lock = lock_file(fs::path(text.file).replace_extension(".lock"));
  if (is_cached()) return text;

  TokenWriter writer(text.file);
  const TextSummary& summary = text.summary =
      tokenize_files(files, encoding, codec, [&](TokenizedItem& item) {
        if (item.is_empty()) return;
        codec.add_start_and_end(item);
        flag_example(item);
        writer.append(item.tokens);
      });
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (stamp_of_text(files[i]) != stamps[i]) fail_as_changed(files[i]);
  }
  const std::int64_t count = writer.commit();
  replace_file(summary_file(text.file), json_text({{"tokens", count},
                                                   {"documents", summary.has_documents},
                                                   {"completions", summary.has_completions},
                                                   {"conversations", summary.has_conversations},
                                                   {"dropped_bytes", summary.has_dropped_bytes}}));
  return text;
}

}  // namespace gputrain
