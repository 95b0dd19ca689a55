#include "runtime/kinds/pictures/file_list.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"

namespace gputrain {
namespace {

fs::path folder_of_pictures(const PictureOptions& options) {
  return options.manifest && options.path.empty() ? options.manifest->train.parent_path() : options.path;
}

fs::path folder_of_masks(const PictureOptions& options) {
  return options.masks.value_or(folder_of_pictures(options));
}

}  // namespace

RowsToSplit images_to_split(const std::vector<ImageFile>& train, const std::vector<ImageFile>* val) {
  const auto hash = [&train, val] {
    const auto address = [](const ImageFile& file) { return &file; };
    std::vector<const ImageFile*> files = transformed(train, address);
    if (val != nullptr) std::ranges::transform(*val, std::back_inserter(files), address);
    const std::vector<std::uint64_t> hashes = hash_files(files);
    const auto first_of_val = hashes.begin() + std::ssize(train);
    return RowHashes{{hashes.begin(), first_of_val}, {first_of_val, hashes.end()}};
  };
  return {std::ssize(train), val != nullptr ? std::optional(std::ssize(*val)) : std::nullopt, hash};
}

std::string format_file_list(const SplitImages& images, const PictureOptions& options, DataRules rules) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  const auto write = [&](const auto& file, const std::string& folder) {
    text << file.stamp.size << ' ';
    if (rules >= DataRules::version_3) text << file.digest << ' ';
    text << std::quoted(file.path.starts_with(folder) ? file.path.substr(folder.size()) : file.path) << '\n';
  };
  const std::string pictures = folder_of_pictures(options) / "";
  const std::string masks = folder_of_masks(options) / "";
  text << "checksum " << images.list.checksum << '\n';
  for (int sample = 0; const ImageFile& file : images.list.files) {
    text << (sample++ < images.train_samples ? "train " : "val ") << file.label << ' ';
    write(file, pictures);
    if (file.mask.path.empty()) continue;
    text << "mask ";
    write(file.mask, masks);
  }
  return text.str();
}

std::optional<SplitImages> parse_file_list(const std::string& text, const PictureOptions& options,
                                           const DataSchema& schema) {
  SplitImages images{{.class_names = schema.class_names}};
  const std::int64_t labels = std::max<std::int64_t>(std::ssize(schema.class_names), 1);
  std::istringstream input(text);
  input.imbue(std::locale::classic());
  const auto read = [&](auto& file, const fs::path& folder) {
    input >> file.stamp.size;
    if (schema.rules >= DataRules::version_3) input >> file.digest;
    input >> std::quoted(file.path);
    file.path = folder / file.path;
  };
  std::string word;
  if (!(input >> word >> images.list.checksum) || word != "checksum") return std::nullopt;
  while (input >> word) {
    const bool is_training = word == "train" && images.train_samples == std::ssize(images.list.files);
    ImageFile& file = images.list.files.emplace_back();
    input >> file.label;
    read(file, folder_of_pictures(options));
    if (!input || !(is_training || word == "val") || file.label < 0 || file.label >= labels)
      return std::nullopt;
    images.train_samples += is_training ? 1 : 0;
    if (!has_masks(schema)) continue;
    input >> word;
    read(file.mask, folder_of_masks(options));
    if (!input || word != "mask") return std::nullopt;
  }
  return images.train_samples > 0 ? std::optional(std::move(images)) : std::nullopt;
}

void FileChanges::add_notes(std::vector<std::string>& notes) const {
  for (const auto& [paths, what] :
       {std::pair(&rewritten, "got another size or other contents, and will be read anew"),
        {&gone, "went missing, and will be skipped"},
        {&added, "came after the run began, and will be ignored"}}) {
    if (!paths->empty())
      notes.push_back(fmt::format("the data has changed: {} {}: {}", counted(std::ssize(*paths), "picture"),
                                  what, listed_briefly(*paths, 3)));
  }
}

std::optional<InputError> FileChanges::refusal(const DataJob& job, std::size_t files) const {
  if (!job.resumes() && changed_count > 0)
    return InputError(fmt::format(
        "the data has changed since the run: of its validation set, {} {} replaced or removed, such as "
        "{}\nundo that, or name pictures to score with --data",
        counted(static_cast<std::int64_t>(changed_count), "picture"), changed_count == 1 ? "was" : "were",
        example));
  const std::size_t limit = std::max<std::size_t>(10, files / 100);
  if (!job.resumes() || changed_count + added.size() <= limit) return std::nullopt;
  return InputError(fmt::format(
      "cannot resume: the data has changed\n{} pictures were changed, removed or added, such as {}, and a "
      "run can bear {}\nundo that, or begin a new run in another folder with this one as model.weights",
      changed_count + added.size(), changed_count > 0 ? example : added.front(), limit));
}

FileChanges find_changes(std::span<const ImageFile> stored, std::span<ImageFile> files, DataRules rules) {
  const auto differs = [&](const auto& file, const auto& then) {
    return file.stamp.size != then.stamp.size ||
           (rules >= DataRules::version_3 && file.digest != then.digest);
  };
  FileChanges changes;
  for (std::size_t i = 0; i < files.size(); ++i) {
    ImageFile& file = files[i];
    // A file that exists but cannot be opened is unreadable, not gone.
    if (file.stamp.size < 0) file.stamp = FileStamp::of(file.path);
    const bool lacks_mask = !file.mask.path.empty() && file.mask.stamp.size < 0;
    const bool has_other_mask = differs(file.mask, stored[i].mask);
    file.is_left_out = file.stamp.size < 0 || lacks_mask;
    const bool has_changed = differs(file, stored[i]) || has_other_mask;
    const std::string& path =
        file.stamp.size >= 0 && (lacks_mask || has_other_mask) ? file.mask.path : file.path;
    if (has_changed && changes.changed_count++ == 0) changes.example = path;
    if (file.is_left_out || has_changed)
      (file.is_left_out ? changes.gone : changes.rewritten).push_back(path);
  }
  return changes;
}

}  // namespace gputrain
