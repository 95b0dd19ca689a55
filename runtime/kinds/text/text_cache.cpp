#include "runtime/kinds/text/text_cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "runtime/base/hash.hpp"
#include "runtime/base/temporary_files.hpp"
#include "runtime/kinds/text/token_file.hpp"

namespace gputrain {
namespace {

// Increase this version whenever the same text would give another file than before.
constexpr int text_cache_version = 4;
constexpr auto private_file = fs::perms::owner_read | fs::perms::owner_write;

// The time of the last change to a file's status shows a write even if its other time was set back.
std::string stamp_of_text(const fs::path& file) {
  struct stat status {};
  stat(file.c_str(), &status);
  return fmt::format("{} {}.{} {}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

// Returns each file's path and stamp. A path is stored as bytes, since it need not be UTF-8.
Json sources_of(const std::vector<fs::path>& files) {
  Json sources = Json::array();
  for (const fs::path& file : files) {
    const std::string path = fs::absolute(file);
    sources.push_back({Json::binary({path.begin(), path.end()}), stamp_of_text(file)});
  }
  return sources;
}

// Returns a file that has changed or gone, if there is one.
std::optional<fs::path> find_changed(const Json& sources) {
  for (const Json& source : sources) {
    const Json::binary_t& path = source.at(0).get_binary();
    if (fs::path file = std::string(path.begin(), path.end());
        stamp_of_text(file) != source.at(1).get<std::string>())
      return file;
  }
  return std::nullopt;
}

// An entry is named after all that its tokens depend on. It thus never changes while another job reads it.
std::string name_of_entry(const Json& sources, const TextReading& reading, const TextRule& rule) {
  const std::vector<std::uint8_t> key = Json::to_cbor(
      {text_cache_version, reading.encoding.value_or(""), reading.rules, reading.layout, rule, sources});
  return fmt::format("{:016x}{}", hash_of(key), fingerprint(key));
}

// An entry has its tokens, an index that describes them, and the lock of the job that writes both.
fs::path index_of(fs::path tokens) { return tokens.replace_extension(".index"); }
fs::path lock_of(fs::path tokens) { return tokens.replace_extension(".lock"); }

// The index is CBOR, followed by its checksum. Returns nothing if it is absent or damaged.
std::optional<Json> read_index(const fs::path& tokens) try {
  const std::string bytes = read_file(index_of(tokens), "the cache", 1 << 30);
  const std::string_view body = std::string_view(bytes).substr(0, bytes.size() - Checksum().text().size());
  return bytes.substr(body.size()) == fingerprint(body) ? std::optional(Json::from_cbor(body)) : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

std::string checksum_of_tokens(const InputFile& file) {
  return checksum_of_part(file, 0, file.size()).text();
}

// A job holds a shared lock on the tokens that it uses. Returns nothing if the entry is absent or damaged.
std::optional<CachedText> open_entry(const fs::path& tokens) try {
  const auto file = std::make_shared<const InputFile>(tokens, "the cache");
  retrying([&] { return flock(file->descriptor(), LOCK_SH); });
  const std::optional<Json> index = read_index(tokens);
  if (!index || checksum_of_tokens(*file) != index->at("checksum").get<std::string>()) return std::nullopt;
  utimensat(AT_FDCWD, index_of(tokens).c_str(), nullptr, 0);  // The index's time is that of the last use.
  return CachedText{tokens, index->at("summary"), index->at("checksum"), file};
} catch (const InputError&) {
  return std::nullopt;
}

// Another machine may have other files under the same paths, and its locks may not show here. Its entries
// therefore get a week.
bool is_stale(const fs::path& tokens) {
  std::error_code absent;
  const std::optional<Json> index = read_index(tokens);
  if (!index || !fs::exists(tokens, absent)) return true;
  const auto unused = fs::file_time_type::clock::now() - fs::last_write_time(index_of(tokens), absent);
  if (unused > std::chrono::days(90)) return true;
  return (index->at("host") == host_name() || unused > std::chrono::days(7)) &&
         find_changed(index->at("sources"));
}

// Removes the entries whose text has changed or gone, those that nobody has used for long, and what killed
// jobs have left. An entry that a job is using or writing stays.
void drop_stale_entries(const fs::path& folder) {
  std::map<std::string, std::vector<fs::path>> entries;
  std::error_code ignored;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, ignored)) {
    const std::string name = file.path().filename();
    const bool is_being_written = name.find('@') != std::string::npos && !is_abandoned(file);
    if (!is_being_written) entries[name.substr(0, name.find('.'))].push_back(file);
  }
  for (const auto& [name, files] : entries) {
    const fs::path tokens = folder / (name + ".npy");
    const std::array locks{FileDescriptor(open(lock_of(tokens).c_str(), O_RDWR | O_CLOEXEC)),
                           FileDescriptor(open(tokens.c_str(), O_RDWR | O_CLOEXEC))};
    const auto is_taken = [](const FileDescriptor& lock) {
      return lock && flock(lock.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    };
    // The entry is looked at again under the locks, since a job may have completed it meanwhile.
    const bool is_dropped =
        !name.empty() && is_stale(tokens) && std::ranges::none_of(locks, is_taken) && is_stale(tokens);
    for (const fs::path& file : files) {
      if (is_dropped || is_abandoned(file)) fs::remove(file, ignored);
    }
  }
}

void flag_example(TokenizedItem& item) {
  for (std::size_t i = 0; i < item.is_learned.size(); ++i)
    item.tokens[i] |= (item.is_learned[i] ? is_learned_flag : 0) | (i == 0 ? starts_example_flag : 0);
}

// Returns nothing unless this user owns the folder and can write to it.
std::optional<fs::path> private_cache_folder() {
  const std::optional<fs::path> cache = xdg_folder("XDG_CACHE_HOME", ".cache");
  if (!cache) return std::nullopt;
  const fs::path folder = *cache / "tokens";
  std::error_code error;
  fs::create_directories(folder, error);
  struct stat status {};
  const bool is_own =
      stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() && access(folder.c_str(), W_OK) == 0;
  if (is_own) chmod(folder.c_str(), S_IRWXU);
  return is_own ? std::optional(folder) : std::nullopt;
}

void write_entry(const fs::path& tokens, const std::vector<fs::path>& files, const Json& sources,
                 const TextReading& reading, const TextCodec& codec) {
  TokenWriter writer(tokens, private_file);
  const TextSummary summary = tokenize_files(files, reading, codec, [&](TokenizedItem& item) {
    if (item.is_empty()) return;
    codec.add_start_and_end(item, reading.rules);
    flag_example(item);
    writer.append(item.tokens);
  });
  if (const std::optional<fs::path> changed = find_changed(sources)) fail_as_changed(*changed);
  writer.commit();
  std::string index;
  Json::to_cbor({{"checksum", checksum_of_tokens(InputFile(tokens, "the cache"))},
                 {"summary", summary},
                 {"host", host_name()},
                 {"sources", sources}},
                index);
  const fs::path staged = own_staging_name(index_of(tokens));
  stage_file(staged, index + fingerprint(index), private_file);
  commit_file(index_of(tokens), staged);
}

}  // namespace

CachedText tokenize_once(const std::vector<fs::path>& files, const TextReading& reading,
                         const TextCodec& codec) {
  const Json sources = sources_of(files);
  const std::optional<fs::path> cache = private_cache_folder();
  const auto scratch = cache ? nullptr : std::make_shared<ScratchFolder>();
  const fs::path folder = cache ? *cache : fs::path(scratch->path());
  const fs::path tokens = folder / (name_of_entry(sources, reading, codec.rule()) + ".npy");
  drop_stale_entries(folder);
  if (std::optional<CachedText> text = open_entry(tokens)) return *std::move(text);
  const FileDescriptor lock = lock_file(lock_of(tokens), private_file);
  std::optional<CachedText> text = open_entry(tokens);
  if (!text) write_entry(tokens, files, sources, reading, codec);
  if (!text) text = open_entry(tokens);
  if (!text)
    throw RunError(fmt::format("cannot read back {}\ncheck its disk, or set XDG_CACHE_HOME to another folder",
                               tokens.string()));
  if (scratch) text->owner = scratch;
  return *std::move(text);
}

}  // namespace gputrain
