#include "runtime/kinds/pictures/image_files.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <regex>
#include <unordered_map>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/formats/foreign_files.hpp"

namespace gputrain {
namespace {

using Names = std::set<std::string>;

std::string extension_of(const fs::path& file) { return lowercase(file.extension().string()); }

// A camera's raw file is a TIFF, but the picture that libtiff finds in it is only a preview.
bool is_camera_raw(const fs::path& file) {
  static const Names extensions{".dng", ".cr2", ".nef", ".nrw", ".arw",
                                ".sr2", ".pef", ".srw", ".3fr", ".erf"};
  return extensions.contains(extension_of(file));
}

// A change to a compressed picture moves the bytes after it, so a few blocks show it. Other pictures get
// many. Runs store this digest, so it must not change.
std::uint32_t digest_of(const FileDescriptor& input, std::int64_t size, std::string_view start,
                        std::string& last) {
  const std::optional<ImageFormat> format = image_format_of(start);
  const bool may_be_raw = format == ImageFormat::bmp || format == ImageFormat::tiff;
  const std::int64_t block_bytes = may_be_raw ? 16 << 10 : 1 << 10;
  const std::int64_t blocks = may_be_raw ? 64 : 3;
  Checksum checksum;
  const bool reads_whole = size <= (blocks + 1) * block_bytes;
  last.resize(reads_whole ? size : block_bytes);
  for (std::int64_t block = reads_whole ? blocks : 0; block <= blocks; ++block) {
    if (pread(input.get(), last.data(), last.size(), (size - std::ssize(last)) * block / blocks) < 0) break;
    checksum.add(std::as_bytes(std::span(last)));
  }
  return checksum.value();
}

void in_waiting_threads(std::size_t count, std::function<void(std::size_t)> work) {
  // The threads mostly wait for the file system, so they may outnumber the cores.
  constexpr std::size_t max_threads = 16;
  nn::ThreadPool(static_cast<int>(std::min(count + 1, max_threads))).for_each(count, std::move(work)).get();
}

void probe_file(ImageFile& file, DataRules rules) {
  static const Names original_extensions{".jpg", ".jpeg", ".png"};
  static const Names later_extensions{".webp", ".tif", ".tiff", ".bmp"};
  const bool reads_all = rules != DataRules::original;
  const FileDescriptor input(open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  file.stamp = FileStamp::of(input.get());
  file.digest = 0;
  std::string start(32, '\0');
  if (!input || read(input.get(), start.data(), start.size()) <= 0 || start.find_first_not_of('\0') >= 8) {
    const std::string extension = extension_of(file.path);
    file.is_image =
        original_extensions.contains(extension) || (reads_all && later_extensions.contains(extension));
    return;
  }
  const std::optional<ImageFormat> format = image_format_of(start);
  file.is_image = format == ImageFormat::jpeg || format == ImageFormat::png ||
                  (format && reads_all && !is_camera_raw(file.path));
  file.may_be_deep = may_be_deep(start);
  if (!file.is_image) return;
  std::string end;
  file.digest = digest_of(input, file.stamp.size, start, end);
  file.is_surely_complete = is_surely_complete(start, end, file.stamp.size);
}

// Returns a key that a picture shares with its thumbnail, its raw file and its copies in other formats.
std::string name_of_twins(const ImageFile& file) {
  static const std::regex mark("^(thumbnail|thumb|tn)[-_ .]*|[-_ .]+(thumbnail|thumb|tn)$|\\.(jpe?g|png)$");
  const std::string stem = lowercase(fs::path(file.path).stem().string());
  return fmt::format("{}/{}", file.label, file.is_thumbnail ? std::regex_replace(stem, mark, "") : stem);
}

}  // namespace

void collect_files(const fs::path& path, int label, DataRules rules, std::vector<ImageFile>& files,
                   std::set<fs::path> ancestors) {
  for (const FoundFile& file : files_under(path, rules, std::move(ancestors)))
    files.push_back({file.path, label, file.is_thumbnail});
}

void probe_files(std::span<ImageFile> files, DataRules rules) {
  in_waiting_threads(files.size(), [&](std::size_t i) {
    if (!files[i].is_thumbnail) probe_file(files[i], rules);
    if (files[i].mask.path.empty()) return;
    ImageFile mask{files[i].mask.path};
    probe_file(mask, DataRules::current);
    files[i].mask.stamp = mask.stamp;
    files[i].mask.digest = mask.digest;
  });
}

std::vector<ImageFile> keep_images(std::vector<ImageFile>& files, DataRules rules) {
  probe_files(files, rules);
  std::vector<ImageFile> others;
  std::ranges::remove_copy_if(files, std::back_inserter(others), &ImageFile::is_image);
  std::erase_if(files, [](const ImageFile& file) { return !file.is_image; });
  return others;
}

Omission stray_files(DataRules rules) {
  return {fmt::format("left out {{count}} that {{is}} not {}, or in no class, such as {{example}}",
                      image_format_names(rules)),
          "file", "convert the pictures among them, or move them into their classes' folders"};
}

void record_images(const std::vector<ImageFile>& kept, const std::vector<ImageFile>& removed,
                   const std::vector<std::string>& class_names, DataRules rules, Ledger& ledger) {
  const Omission unread = stray_files(rules);
  const Omission thumbnails{"left out {count} in folders of thumbnails, such as {example}", "picture",
                            "rename such a folder if it holds samples"};
  const auto class_of = [&](const ImageFile& file) {
    return class_names.empty() ? "" : class_names[file.label];
  };
  for (const ImageFile& file : kept) ledger.keep(1, class_of(file));
  // A picture may have one twin in each other format, and one thumbnail in each.
  std::unordered_map<std::string, int> originals;
  std::map<std::tuple<std::string, std::string, bool>, int> twins;
  for (const ImageFile& file : removed) {
    const bool may_be_sample = is_picture(file.path);
    if (may_be_sample && originals.empty()) {
      for (const ImageFile& original : kept) ++originals[name_of_twins(original)];
    }
    const std::string name = name_of_twins(file);
    const bool is_lost =
        may_be_sample && ++twins[{name, extension_of(file.path), file.is_thumbnail}] > originals[name];
    if (is_lost || !file.is_thumbnail)
      ledger.leave_out(file.is_thumbnail ? thumbnails : unread, 1, is_lost ? 1 : 0, file.path,
                       class_of(file));
  }
}

std::vector<std::uint64_t> hash_files(const std::vector<const ImageFile*>& files) {
  std::vector<std::uint64_t> hashes(files.size());
  std::unordered_map<std::uint64_t, int> counts(files.size());
  for (std::size_t i = 0; i < files.size(); ++i)
    ++counts[hashes[i] = static_cast<std::uint64_t>(files[i]->stamp.size) << 32 | files[i]->digest];
  in_waiting_threads(files.size(), [&](std::size_t i) {
    if (counts.at(hashes[i]) == 1) return;
    try {
      hashes[i] = hash_of(files[i]->stamp.size > 0 ? read_file(files[i]->path, "the image", 1 << 30)
                                                   : files[i]->path);
    } catch (const InputError&) {
      hashes[i] = hash_of(files[i]->path);  // The file is reported or skipped when it is read as a sample.
    }
  });
  return hashes;
}

bool is_unread_picture(const fs::path& file) {
  static const Names extensions{".gif", ".heic", ".heif", ".avif", ".jxl",   ".jp2", ".svg",  ".psd",
                                ".ppm", ".pgm",  ".tga",  ".exr",  ".dcm",   ".cr3", ".raf",  ".orf",
                                ".rw2", ".pbm",  ".pnm",  ".j2k",  ".dicom", ".jpg", ".jpeg", ".png"};
  return extensions.contains(extension_of(file)) || is_camera_raw(file);
}

bool is_picture(const fs::path& file) {
  ImageFile probed{file};
  // Probing would take the first bytes out of a pipe.
  if (std::error_code missing; !fs::is_fifo(file, missing)) probe_file(probed, DataRules::current);
  return probed.is_image || is_unread_picture(file);
}

const char* image_format_names(DataRules rules) {
  return rules == DataRules::original ? "JPEG or PNG" : "JPEG, PNG, WebP, TIFF or BMP";
}

// Checkpoints store this checksum, so the text that goes into it must not change. Its labels number the
// folders.
std::string checksum_of(const std::vector<ImageFile>& files, DataRules rules) {
  Checksum checksum;
  for (const ImageFile& file : files) {
    const std::string entry =
        fmt::format("{} {} {}\n", file.label, file.stamp.size, fs::path(file.path).filename().string());
    checksum.add(std::as_bytes(std::span(entry)));
    if (rules >= DataRules::version_3) checksum.add(std::as_bytes(std::span(&file.digest, 1)));
  }
  return checksum.text();
}

ImageList list_images(const std::vector<fs::path>& paths, DataRules rules, const fs::path& except) {
  ImageList list{.ledger = Ledger(paths.size() == 1 ? paths.front().string() : "the inputs")};
  for (const fs::path& path : paths) {
    if (!fs::exists(path)) throw InputError(fmt::format("there is no {}\ncheck the path", path.string()));
    std::vector<ImageFile> files;
    collect_files(
        path, 0, rules, files,
        except.empty() || !is_folder(except) ? std::set<fs::path>() : std::set{fs::canonical(except)});
    // The rules say which files of a folder count. A file that the user names is wanted in any case.
    const std::vector<ImageFile> others = keep_images(files, is_folder(path) ? rules : DataRules::current);
    if (files.empty() && !is_folder(path)) {
      refuse_foreign_file(path);
      throw InputError(fmt::format("{} is not a {}, and this model takes pictures\nconvert it", path.string(),
                                   image_format_names(DataRules::current)));
    }
    record_images(files, others, {}, rules, list.ledger);
    std::ranges::move(files, std::back_inserter(list.files));
  }
  if (list.files.empty())
    throw InputError(fmt::format("{} holds no {} picture\nname a folder that does", paths.front().string(),
                                 image_format_names(rules)));
  return list;
}

}  // namespace gputrain
