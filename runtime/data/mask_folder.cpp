// Matches a folder of pictures with a folder of masks.
#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/data/image_pairs.hpp"
#include "runtime/data/split.hpp"

namespace gputrain {
namespace {

bool lies_within(const fs::path& path, const fs::path& folder) {
  return path.string().starts_with((folder / "").string());
}

// Lists the pictures under `folder`, but not those of the other folder if that lies inside it.
std::vector<ImageFile> list_apart(const fs::path& folder, const fs::path& other,
                                  std::vector<std::string>& skipped) {
  ImageList list = list_images({folder}, DataRules::current);
  if (lies_within(other, folder))
    std::erase_if(list.files, [&](const ImageFile& file) { return lies_within(file.path, other); });
  skipped.insert(skipped.end(), list.skipped.begin(), list.skipped.end());
  return std::move(list.files);
}

// A mask is found by its path within its folder, without the extension, or else by that stem alone.
class MaskIndex {
 public:
  MaskIndex(const std::vector<ImageFile>& masks, const fs::path& folder) {
    for (const ImageFile& mask : masks) {
      unused_.emplace(mask.path, mask.stamp);
      by_path_[key_of(fs::path(mask.path).lexically_relative(folder))].push_back(mask.path);
      by_stem_[key_of(fs::path(mask.path).filename())].push_back(mask.path);
    }
  }

  // The mask's path is empty if there is none.
  ImageFile::Mask take(const fs::path& picture) {
    const std::vector<std::string>& found =
        by_path_.contains(key_of(picture)) ? by_path_[key_of(picture)] : by_stem_[key_of(picture.filename())];
    if (found.size() > 1)
      throw InputError(
          fmt::format("both {} and {} could be the mask of {}\nremove one, or put the masks in the same "
                      "subfolders as the pictures",
                      found[0], found[1], picture.string()));
    if (found.empty()) return {};
    const auto mask = unused_.extract(found.front());
    if (mask.empty())
      throw InputError(fmt::format(
          "{} would be the mask of {} and of another picture\ngive each picture a name and a mask of its own",
          found.front(), picture.string()));
    return {mask.key(), mask.mapped()};
  }

  const std::map<std::string, FileStamp>& unused() const { return unused_; }

 private:
  static std::string key_of(fs::path path) { return composed(path.replace_extension().string()); }

  std::map<std::string, std::vector<std::string>> by_path_, by_stem_;
  std::map<std::string, FileStamp> unused_;
};

struct SplitFolders {
  std::vector<ImageFile> train;
  std::optional<std::vector<ImageFile>> val;
};

// Subfolders are splits only if one of them is for training. What is left out is recorded in `list`.
SplitFolders list_pictures(const DataSettings& data, ImageList& list) {
  std::map<SplitKind, std::vector<ImageFile>> parts;
  for (const ImageFile& file : list_apart(data.path, data.masks.value(), list.skipped)) {
    const fs::path name = fs::path(file.path).lexically_relative(data.path);
    parts[name.has_parent_path() ? split_kind_of(*name.begin()) : SplitKind::none].push_back(file);
  }
  SplitFolders pictures;
  for (const auto& [kind, files] : parts) {
    if (!parts.contains(SplitKind::train) || kind == SplitKind::train)
      pictures.train.insert(pictures.train.end(), files.begin(), files.end());
    else if (kind == SplitKind::val)
      pictures.val = files;
    else
      list.notes.push_back(
          fmt::format("left out {} that are in neither the training nor the validation folder, such as {}",
                      counted(std::ssize(files), "picture"), files.front().path));
  }
  return pictures;
}

}  // namespace

std::vector<ImageFile> pictures_for_masks(const DataSettings& data) {
  ImageList left_out;
  auto [train, val] = list_pictures(data, left_out);
  if (val) train.insert(train.end(), val->begin(), val->end());
  return train;
}

SplitImages pair_with_masks(const Settings& settings, const DataRequest& request) {
  const fs::path& folder = settings.data.path;
  const fs::path masks = settings.data.masks.value();
  if (folder == masks)
    settings.refuse(
        "data.masks",
        "is the folder of the pictures\nmove the masks to a folder of their own, or list both in a manifest");
  ImageList list;
  const std::vector<ImageFile> all_masks = list_apart(masks, folder, list.skipped);
  const auto [train, val] = list_pictures(settings.data, list);
  list.checksum = checksum_of(train) + (val ? checksum_of(*val) : "") + checksum_of(all_masks);
  const Split split =
      split_rows(request.use, settings, std::ssize(train),
                 val ? std::optional(std::ssize(*val)) : std::nullopt, [](int /*row*/) { return 0; });
  for (const int row : split.train) list.files.push_back(train[row]);
  for (const int row : split.val) list.files.push_back((val ? *val : train)[row]);

  MaskIndex index(all_masks, masks);
  std::vector<std::string> unmatched;
  for (ImageFile& file : list.files) {
    file.mask = index.take(fs::path(file.path).lexically_relative(folder));
    if (file.mask.path.empty()) unmatched.push_back(printable(file.path));
  }
  if (!unmatched.empty())
    throw InputError(
        fmt::format("{} has no mask for {}:\n{}\na mask needs its picture's name, apart from the extension; "
                    "for other names, list both in a manifest",
                    masks.string(), counted(std::ssize(unmatched), "picture"), first_lines(unmatched)));
  if (request.use == DataUse::train && !index.unused().empty())
    list.notes.push_back(fmt::format("left out {} without a picture, such as {}",
                                     counted(std::ssize(index.unused()), "mask"),
                                     index.unused().begin()->first));
  return {std::move(list), static_cast<int>(split.train.size())};
}

}  // namespace gputrain
