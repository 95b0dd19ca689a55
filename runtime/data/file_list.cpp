#include "runtime/data/file_list.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <unordered_set>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"

namespace gputrain {
namespace {

// Reads the files of a list, each with the size that it had.
std::optional<SplitImages> parse_file_list(const std::string& text, const fs::path& folder,
                                           const Encoding& encoding) {
  SplitImages images{{.class_names = encoding.class_names}};
  std::istringstream input(text);
  input.imbue(std::locale::classic());
  std::string word;
  if (!(input >> word >> images.list.checksum) || word != "checksum") return std::nullopt;
  while (input >> word) {
    const bool is_training = word == "train" && images.train_samples == std::ssize(images.list.files);
    ImageFile& file = images.list.files.emplace_back();
    if (!(input >> file.label >> file.stamp.size >> std::quoted(file.path)) ||
        !(is_training || word == "val") || file.label < 0 || file.label >= std::ssize(encoding.class_names))
      return std::nullopt;
    file.path = folder / file.path;
    images.train_samples += is_training ? 1 : 0;
  }
  return images.train_samples > 0 ? std::optional(std::move(images)) : std::nullopt;
}

std::vector<std::string> find_added_images(const ImageList& list, const fs::path& folder,
                                           const Encoding& encoding) {
  const ImageRoots roots = find_image_roots(folder, encoding.rules);
  std::vector<ImageFile> files;
  for (const std::optional<fs::path>& root : {std::optional(roots.train), roots.val}) {
    for (const fs::path& entry : root ? list_folder(*root, encoding.rules) : std::set<fs::path>()) {
      const bool is_ignored =
          encoding.ignore_label && composed(entry.filename().string()) == composed(*encoding.ignore_label);
      if (is_folder(entry) && !is_ignored)
        collect_files(entry, 0, encoding.rules, files, {fs::canonical(*root)});
    }
  }
  std::unordered_set<std::string_view> listed;
  for (const ImageFile& file : list.files) listed.insert(file.path);
  std::erase_if(files, [&](const ImageFile& file) { return listed.contains(file.path); });
  keep_images(files, encoding.rules);
  std::vector<std::string> paths(files.size());
  std::ranges::transform(files, paths.begin(), &ImageFile::path);
  return paths;
}

}  // namespace

std::string format_file_list(const SplitImages& images, const fs::path& folder) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << "checksum " << images.list.checksum << '\n';
  const std::size_t prefix_size = (folder / "").string().size();
  for (int sample = 0; const ImageFile& file : images.list.files) {
    text << (sample++ < images.train_samples ? "train " : "val ") << file.label << ' ' << file.stamp.size
         << ' ' << std::quoted(file.path.substr(prefix_size)) << '\n';
  }
  return text.str();
}

std::optional<RestoredImages> restore_file_list(const std::string& text, const fs::path& folder,
                                                const Encoding& encoding) {
  std::optional<SplitImages> images = parse_file_list(text, folder, encoding);
  if (!images) return std::nullopt;
  ImageList& list = images->list;
  std::vector<std::int64_t> stored_sizes(list.files.size());
  std::ranges::transform(list.files, stored_sizes.begin(),
                         [](const ImageFile& file) { return file.stamp.size; });
  probe_files(list.files, encoding.rules);

  const std::vector<std::string> added = find_added_images(list, folder, encoding);
  std::vector<std::string> gone;
  std::vector<std::string> rewritten;
  std::size_t changes = added.size();
  for (std::size_t i = 0; i < list.files.size(); ++i) {
    ImageFile& file = list.files[i];
    // A file that exists but cannot be opened is unreadable, not gone.
    if (file.stamp.size < 0) file.stamp = FileStamp::of(file.path);
    file.is_left_out = file.stamp.size < 0;
    const bool has_changed = file.stamp.size != stored_sizes[i];
    changes += has_changed ? 1 : 0;
    if (file.is_left_out || has_changed) (file.is_left_out ? gone : rewritten).push_back(file.path);
  }
  const auto add_note = [&](const std::vector<std::string>& paths, const char* what) {
    if (!paths.empty())
      list.notes.push_back(fmt::format("the data has changed: {} {}: {}",
                                       counted(std::ssize(paths), "picture"), what,
                                       listed_briefly(paths, 3)));
  };
  add_note(rewritten, "got another size, and will be read anew");
  add_note(gone, "went missing, and will be skipped");
  add_note(added, "came after the run began, and will be ignored");
  const std::size_t limit = most_changed_files(list.files.size());
  if (changes <= limit) return RestoredImages{std::move(*images)};
  const std::string example = !rewritten.empty() ? rewritten.front()
                              : !gone.empty()    ? gone.front()
                                                 : added.front();
  return RestoredImages{
      std::move(*images),
      fmt::format("{} pictures were changed, removed or added, such as {}, and a run can bear {}", changes,
                  example, limit)};
}

}  // namespace gputrain
