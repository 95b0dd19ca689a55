// Matches a folder of pictures with a folder of masks.
#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/base/unicode.hpp"
#include "runtime/kinds/pictures/image_dataset.hpp"

namespace gputrain {
namespace {

// A mask is found by its path within its folder, without the extension, or else by that stem alone.
class MaskIndex {
 public:
  MaskIndex(const std::vector<ImageFile>& masks, const fs::path& folder) {
    for (const ImageFile& mask : masks) {
      unused_.emplace(mask.path, ImageFile::Mask{mask.path, mask.stamp, mask.digest});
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
    return mask.mapped();
  }

  void release(const fs::path& picture) {
    for (const std::string& mask : by_stem_[key_of(picture.filename())]) unused_.erase(mask);
  }

  const std::map<std::string, ImageFile::Mask>& unused() const { return unused_; }

 private:
  static std::string key_of(fs::path path) { return composed(path.replace_extension().string()); }

  std::map<std::string, std::vector<std::string>> by_path_, by_stem_;
  std::map<std::string, ImageFile::Mask> unused_;
};

struct SplitFolders {
  std::vector<ImageFile> train, others;
  std::optional<std::vector<ImageFile>> val;
  Ledger ledger;
};

// Subfolders are splits only if one of them is for training.
SplitFolders list_pictures(const PictureOptions& options) {
  ImageList list = list_images({options.path}, DataRules::current, options.masks.value());
  std::map<SplitKind, std::vector<ImageFile>> parts;
  for (const ImageFile& file : list.files) {
    const fs::path name = fs::path(file.path).lexically_relative(options.path);
    parts[name.has_parent_path() ? split_kind_of(*name.begin()) : SplitKind::none].push_back(file);
  }
  SplitFolders pictures{.ledger = std::move(list.ledger)};
  for (const auto& [kind, files] : parts) {
    if (!parts.contains(SplitKind::train) || kind == SplitKind::train) {
      pictures.train.insert(pictures.train.end(), files.begin(), files.end());
    } else if (kind == SplitKind::val) {
      pictures.val = files;
    } else {
      pictures.others.insert(pictures.others.end(), files.begin(), files.end());
      pictures.ledger.keep(-std::ssize(files));
      pictures.ledger.leave_out(
          {"left out {count} that {is} in neither the training nor the validation folder, such as {example}",
           "picture", "move them into one of the two"},
          std::ssize(files), kind == SplitKind::test ? 0 : std::ssize(files), files.front().path);
    }
  }
  return pictures;
}

}  // namespace

std::vector<ImageFile> pictures_for_masks(const PictureOptions& options) {
  SplitFolders pictures = list_pictures(options);
  if (pictures.val) pictures.train.insert(pictures.train.end(), pictures.val->begin(), pictures.val->end());
  return std::move(pictures.train);
}

SplitImages pair_with_masks(const DataJob& job, Dataset& dataset) {
  const auto& options = job.options<PictureOptions>();
  const fs::path& folder = options.path;
  const fs::path masks = options.masks.value();
  if (folder == masks)
    job.refuse(
        "data.masks",
        "is the folder of the pictures\nmove the masks to a folder of their own, or list both in a manifest");
  const DataRules rules = job.rules();
  const std::vector<ImageFile> all_masks = list_images({masks}, DataRules::current, folder).files;
  SplitFolders pictures = list_pictures(options);
  const std::vector<ImageFile>& train = pictures.train;
  const std::optional<std::vector<ImageFile>>& val = pictures.val;
  ImageList list{.checksum = checksum_of(train, rules) + (val ? checksum_of(*val, rules) : "") +
                             checksum_of(all_masks, rules)};
  const Split split = split_rows(job, images_to_split(train, val ? &*val : nullptr), dataset);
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
  for (const ImageFile& other : pictures.others) index.release(other.path);
  if (const std::int64_t unused = std::ssize(index.unused()); job.use == DataUse::train && unused > 0)
    pictures.ledger.leave_out({"left out {count} without a picture, such as {example}", "mask",
                               "add their pictures, or remove them"},
                              unused, unused, index.unused().begin()->first);
  pictures.ledger.settle(job, dataset.notes);
  return {std::move(list), static_cast<int>(split.train.size())};
}

}  // namespace gputrain
