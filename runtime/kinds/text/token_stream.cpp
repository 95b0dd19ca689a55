#include "runtime/kinds/text/token_stream.hpp"

#include <fnmatch.h>

#include "runtime/data/catalog.hpp"

namespace gputrain {
namespace {

// The catalog's texts are the paths of the training files and then of the validation files. Its numbers are
// those below, followed by the files' stamps, and then by the bounds of the held-out copies.
enum CatalogNumber { train_file_count, val_file_count, first_val_window, copy_count, first_stamp };

class TokenFileSource : public SampleSource {
 public:
  TokenFileSource(const DataDescription& data, const Catalog& catalog)
      : data_(data),
        windows_{reopen(catalog, 0, catalog.number(train_file_count)),
                 reopen(catalog, catalog.number(train_file_count), catalog.number(val_file_count)),
                 catalog.number(first_val_window)} {
    const std::int64_t first =
        first_stamp + catalog.number(train_file_count) + catalog.number(val_file_count);
    for (std::int64_t i = 0; i < catalog.number(copy_count); ++i)
      windows_.held_out_copies.push_back({catalog.number(first + 2 * i), catalog.number(first + 2 * i + 1)});
  }

  void load_input(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    load(sample, 0, to);
  }
  void load_target(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    const std::span<int> targets = load(sample, 1, to);
    windows_.hide_copies(data_.layout, static_cast<std::int64_t>(sample), targets);
    mark_ignored(data_.ignored, targets);
  }

 private:
  static TokenStream reopen(const Catalog& catalog, std::int64_t first, std::int64_t count) {
    std::vector<fs::path> paths;
    for (std::int64_t i = first; i < first + count; ++i) {
      const fs::path& path = paths.emplace_back(catalog.text(i));
      if (FileStamp::of(path).digest() != catalog.number(first_stamp + i)) fail_as_changed(path);
    }
    return TokenStream(paths);
  }

  std::span<int> load(std::size_t sample, int offset, std::byte* to) const {
    const std::span tokens(reinterpret_cast<int*>(to), data_.layout.input.w);
    windows_.read(data_.layout, static_cast<std::int64_t>(sample), offset, tokens);
    return tokens;
  }

  const DataDescription& data_;
  TokenWindows windows_;
};

}  // namespace

std::set<fs::path> files_matching(const fs::path& path) {
  if (fs::is_directory(path))
    throw InputError(path.string() +
                     " is a folder\nname its files of tokens, in a list or with a pattern like train_*.bin");
  if (fs::exists(path) || !is_file_pattern(path)) return {path};
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path.parent_path())) {
    if (fnmatch(path.filename().c_str(), entry.path().filename().c_str(), FNM_PERIOD) == 0)
      files.insert(entry);
  }
  if (files.empty())
    throw InputError("no file matches " + path.string() +
                     "\ncheck the path; in a config file it is relative to that file");
  return files;
}

TokenStream::TokenStream(const std::vector<fs::path>& paths) {
  for (const fs::path& path : paths) {
    for (const fs::path& file : files_matching(path))
      starts_.push_back(size() + files_.emplace_back(file).size());
  }
}

void TokenStream::read(std::int64_t first, std::span<int> tokens, int vocabulary) const {
  while (!tokens.empty()) {
    const auto next = std::ranges::upper_bound(starts_, first);
    const std::int64_t count = std::min(std::ssize(tokens), *next - first);
    files_[next - starts_.begin() - 1].read(first - next[-1], tokens.first(count), vocabulary);
    tokens = tokens.subspan(count);
    first += count;
  }
}

void TokenWindows::read(const nn::DataLayout& layout, std::int64_t sample, int offset,
                        std::span<int> tokens) const {
  const bool is_val = sample >= layout.train_samples;
  const std::int64_t window = is_val ? first_val_window + sample - layout.train_samples : sample;
  (is_val && !val.files().empty() ? val : train)
      .read(window * layout.input.w + offset, tokens, layout.output.c);
}

void TokenWindows::hide_copies(const nn::DataLayout& layout, std::int64_t sample,
                               std::span<int> targets) const {
  if (sample >= layout.train_samples) return;
  const std::int64_t first = sample * layout.input.w + 1;
  const std::int64_t end = first + std::ssize(targets);
  for (auto copy = std::ranges::upper_bound(held_out_copies, first, {}, &TokenRange::end);
       copy != held_out_copies.end() && copy->begin < end; ++copy)
    std::fill(targets.begin() + (std::max(copy->begin, first) - first),
              targets.begin() + (std::min(copy->end, end) - first), nn::ignored_label);
}

SharedMemory make_token_catalog(const TokenWindows& windows) {
  std::vector<std::int64_t> numbers{std::ssize(windows.train.files()), std::ssize(windows.val.files()),
                                    windows.first_val_window, std::ssize(windows.held_out_copies)};
  std::vector<std::string> paths;
  for (const TokenStream* stream : {&windows.train, &windows.val}) {
    for (const TokenFile& file : stream->files()) {
      paths.push_back(file.path());
      numbers.push_back(file.stamp().digest());
    }
  }
  for (const TokenRange& copy : windows.held_out_copies)
    numbers.insert(numbers.end(), {copy.begin, copy.end});
  return Catalog::pack(numbers, paths);
}

std::unique_ptr<SampleSource> open_token_files(const DataDescription& data, const SharedMemory& memory) {
  return std::make_unique<TokenFileSource>(data, Catalog(memory));
}

void mark_ignored(const IgnoredTargets& ignored, std::span<int> targets) {
  std::ranges::replace_if(
      targets, [&](int token) { return ignored.contains(token); }, nn::ignored_label);
}

}  // namespace gputrain
