#include "runtime/data/file_list.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <unordered_set>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

// Reads the files of a list, each with the size that it had.
std::optional<SplitImages> parse_file_list(const std::string& text, const DataSettings& data,
                                           const Encoding& encoding) {
  SplitImages images{{.class_names = encoding.class_names}};
  const std::int64_t labels = data.masks ? 1 : std::ssize(encoding.class_names);
  std::istringstream input(text);
  input.imbue(std::locale::classic());
  std::string word;
  if (!(input >> word >> images.list.checksum) || word != "checksum") return std::nullopt;
  while (input >> word) {
    const bool is_training = word == "train" && images.train_samples == std::ssize(images.list.files);
    ImageFile& file = images.list.files.emplace_back();
    if (!(input >> file.label >> file.stamp.size >> std::quoted(file.path)) ||
        !(is_training || word == "val") || file.label < 0 || file.label >= labels)
      return std::nullopt;
    file.path = data.path / file.path;
    images.train_samples += is_training ? 1 : 0;
    if (!data.masks) continue;
    if (!(input >> word >> file.mask.stamp.size >> std::quoted(file.mask.path)) || word != "mask")
      return std::nullopt;
    file.mask.path = *data.masks / file.mask.path;
  }
  return images.train_samples > 0 ? std::optional(std::move(images)) : std::nullopt;
}

std::vector<std::string> find_added_images(const ImageList& list, std::vector<ImageFile> files,
                                           DataRules rules) {
  std::unordered_set<std::string_view> listed;
  for (const ImageFile& file : list.files) listed.insert(file.path);
  std::erase_if(files, [&](const ImageFile& file) { return listed.contains(file.path); });
  keep_images(files, rules);
  std::vector<std::string> paths(files.size());
  std::ranges::transform(files, paths.begin(), &ImageFile::path);
  return paths;
}

}  // namespace

std::string format_file_list(const SplitImages& images, const DataSettings& data) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  const auto write = [&](const FileStamp& stamp, const std::string& path, const fs::path& folder) {
    text << stamp.size << ' ' << std::quoted(path.substr((folder / "").string().size())) << '\n';
  };
  text << "checksum " << images.list.checksum << '\n';
  for (int sample = 0; const ImageFile& file : images.list.files) {
    text << (sample++ < images.train_samples ? "train " : "val ") << file.label << ' ';
    write(file.stamp, file.path, data.path);
    if (!data.masks) continue;
    text << "mask ";
    write(file.mask.stamp, file.mask.path, *data.masks);
  }
  return text.str();
}

std::optional<RestoredImages> restore_file_list(const std::string& text, const DataSettings& data,
                                                const Encoding& encoding,
                                                const std::function<std::vector<ImageFile>()>& list_files) {
  std::optional<SplitImages> images = parse_file_list(text, data, encoding);
  if (!images) return std::nullopt;
  ImageList& list = images->list;
  std::vector<std::int64_t> stored_sizes(list.files.size());
  std::ranges::transform(list.files, stored_sizes.begin(),
                         [](const ImageFile& file) { return file.stamp.size; });
  probe_files(list.files, encoding.rules);

  const std::vector<std::string> added = find_added_images(list, list_files(), encoding.rules);
  std::vector<std::string> gone;
  std::vector<std::string> rewritten;
  std::size_t changes = added.size();
  for (std::size_t i = 0; i < list.files.size(); ++i) {
    ImageFile& file = list.files[i];
    // A file that exists but cannot be opened is unreadable, not gone.
    if (file.stamp.size < 0) file.stamp = FileStamp::of(file.path);
    const std::int64_t stored_mask_size = file.mask.stamp.size;
    if (data.masks) file.mask.stamp = FileStamp::of(file.mask.path);
    const bool lacks_mask = data.masks && file.mask.stamp.size < 0;
    const bool has_other_mask = file.mask.stamp.size != stored_mask_size;
    file.is_left_out = file.stamp.size < 0 || lacks_mask;
    const bool has_changed = file.stamp.size != stored_sizes[i] || has_other_mask;
    changes += has_changed ? 1 : 0;
    if (file.is_left_out || has_changed)
      (file.is_left_out ? gone : rewritten)
          .push_back(file.stamp.size >= 0 && (lacks_mask || has_other_mask) ? file.mask.path : file.path);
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
