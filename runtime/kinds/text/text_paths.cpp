#include "runtime/kinds/text/text_paths.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "runtime/base/text.hpp"
#include "runtime/data/folders.hpp"
#include "runtime/formats/foreign_files.hpp"
#include "runtime/kinds/text/token_stream.hpp"

namespace gputrain {
namespace {

// Returns the extension in lowercase. A gzipped file has the one that comes before .gz.
std::string text_extension(const fs::path& file) {
  const fs::path name = lowercase(file.filename().string());
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

using Files = std::set<fs::path>;

// Returns the resolved path, for comparisons only. The lists keep the original paths, since links in the
// Hub's cache point to files without extensions.
fs::path identity_of(const fs::path& file) { return fs::weakly_canonical(fs::absolute(file)); }

Files identities_of(const std::vector<fs::path>& files) {
  Files identities;
  std::ranges::transform(files, std::inserter(identities, identities.end()), identity_of);
  return identities;
}

// Returns whether a skipped file might hold samples: a document, an archive, or a file with no zero among its
// first 512 bytes. One that describes the data or runs a job on it does not.
bool could_hold_text(const fs::path& file) {
  static const std::set<std::string> packed{".parquet", ".arrow", ".pdf", ".doc", ".docx", ".odt",
                                            ".epub",    ".zst",   ".bz2", ".xz",  ".zip"};
  static const std::set<std::string> of_jobs{".yaml", ".yml",    ".py",  ".ipynb",
                                             ".sh",   ".sbatch", ".out", ".err"};
  static const std::set<std::string> about_the_data{"readme",  "license",      "licence",
                                                    "copying", "dataset_info", "dataset_infos"};
  const std::string extension = text_extension(file);
  std::error_code absent;
  const bool is_sidecar = fs::exists(fs::path(file).replace_extension(".txt"), absent) ||
                          fs::exists(fs::path(file).replace_extension(".jsonl"), absent);
  if (is_sidecar || of_jobs.contains(extension) || about_the_data.contains(lowercase(file.stem().string())) ||
      !fs::is_regular_file(file, absent))
    return false;
  std::string start(512, ' ');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return packed.contains(extension) || file.extension() == ".gz" || start.find('\0') == std::string::npos;
}

// The number of samples is not yet known, so the ledger weighs a file by its size in pages of 4 KiB.
std::int64_t pages_of(const fs::path& file) { return FileStamp::of(file).size / 4096 + 1; }

// The files of a run would be taken for text if its folder lay among the data.
bool lies_in_a_run(const fs::path& file) {
  const fs::path folder = file.parent_path();
  std::error_code absent;
  return (file.filename() == "files.txt" || file.filename() == "metrics.jsonl" ||
          file.extension() == ".json" || file.extension() == ".html") &&
         fs::exists(folder / "plan.json", absent) && fs::exists(folder / "config.yaml", absent);
}

// A folder's other .json files describe the data.
bool is_list_of_rows(const fs::path& file) {
  if (!holds_rows(file)) return false;
  if (text_extension(file) != ".json" || file.extension() == ".gz") return true;
  std::string start(4096, ' ');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  std::erase_if(start, [](char byte) { return byte != '\n' && (byte <= ' ' || byte > '~'); });
  const bool has_lines = start.find("}\n{") != std::string::npos;
  std::erase(start, '\n');
  return has_lines || start.starts_with("[{");
}

void append_folder(const fs::path& folder, DataRules rules, const Files& named, std::vector<fs::path>& files,
                   Ledger& ledger) {
  const std::size_t count_before = files.size();
  // Text has always been listed as pictures are now, and before version 3 that skipped folders of thumbnails.
  for (const auto& [file, is_thumbnail] : files_under(folder, DataRules::current)) {
    if ((is_thumbnail && rules < DataRules::version_3) || lies_in_a_run(file)) continue;
    if (const std::string extension = text_extension(file);
        extension == ".txt" || extension == ".jsonl" ||
        (rules >= DataRules::version_3 && is_list_of_rows(file)))
      files.push_back(file);
    else if (!named.contains(identity_of(file)))
      ledger.leave_out(
          {"left out {count} that {is} neither .txt nor rows of JSON or Parquet, such as {example}", "file",
           "convert or rename them, or name them with a pattern like *.md"},
          1, could_hold_text(file) ? pages_of(file) : 0, file);
  }
  if (files.size() == count_before)
    throw InputError(
        folder.string() +
        " has no .txt, .jsonl, .json or .parquet file\nname another folder, or the files themselves");
}

std::vector<fs::path> expand_patterns(const std::vector<fs::path>& paths) {
  std::vector<fs::path> files;
  for (const fs::path& path : paths) std::ranges::copy(files_matching(path), std::back_inserter(files));
  return files;
}

// Gives a file that is in both sets to the set that names it directly. If neither does, it goes to
// validation, unless all of data.train lies within data.val. It stays in both sets if both name it, or if
// both keys have the same paths.
void take_apart(const TextOptions& paths, TokenSets& sets, std::vector<std::string>& notes) {
  const Files train = identities_of(sets.train);
  const Files val = identities_of(sets.val);
  const Files named_for_training = identities_of(paths.train);
  const Files named_for_validation = identities_of(paths.val);
  const bool is_within_val = train != val && std::ranges::includes(val, train);
  Files for_training;
  Files for_validation;
  for (const fs::path& file : train) {
    if (!val.contains(file)) continue;
    if (named_for_training == named_for_validation ||
        (named_for_training.contains(file) && named_for_validation.contains(file)))
      sets.share_named_files = true;
    else if (named_for_training.contains(file) || (is_within_val && !named_for_validation.contains(file)))
      for_training.insert(file);
    else
      for_validation.insert(file);
  }
  std::erase_if(sets.train, [&](const fs::path& file) { return for_validation.contains(identity_of(file)); });
  std::erase_if(sets.val, [&](const fs::path& file) { return for_training.contains(identity_of(file)); });
  if (!for_validation.empty())
    notes.push_back(fmt::format("data.train goes without {} of data.val, such as {}",
                                counted(std::ssize(for_validation), "file"),
                                for_validation.begin()->string()));
}

}  // namespace

bool holds_rows(const fs::path& file) {
  const std::string extension = text_extension(file);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json" || is_parquet(file);
}

std::vector<fs::path> list_text_files(const std::vector<fs::path>& paths, const DataJob& job,
                                      std::vector<std::string>& notes,
                                      const std::vector<fs::path>& named_elsewhere) {
  static const std::set<std::string> plain_extensions{"", ".txt", ".text", ".md", ".rst"};
  std::vector<fs::path> named = named_elsewhere;
  named.insert(named.end(), paths.begin(), paths.end());
  std::erase_if(named, is_folder);
  const Files named_files = identities_of(expand_patterns(named));
  std::vector<fs::path> files;
  Ledger ledger(listed_briefly({paths.begin(), paths.end()}));
  for (const fs::path& path : paths) {
    if (is_folder(path)) {
      append_folder(path, job.rules(), named_files, files, ledger);
      continue;
    }
    for (const fs::path& file : files_matching(path)) {
      const InputFile opened(file, "the text");  // This refuses a file that is missing or is a pipe.
      files.push_back(file);
      if (holds_rows(file) || plain_extensions.contains(text_extension(file))) continue;
      refuse_foreign_file(file);
      throw InputError(
          file.string() +
          " is not a .txt, .jsonl, .json or .parquet file\nsave examples as JSON Lines, rename plain "
          "text, or for tokens use data.format: tokens");
    }
  }
  for (const fs::path& file : files) ledger.keep(pages_of(file));
  ledger.settle(job, notes);
  return files;
}

TokenSets list_token_sets(const DataJob& job, std::vector<std::string>& notes) {
  const TextOptions& paths = job.options<TextOptions>();
  const auto list = [&](const std::vector<fs::path>& own, const std::vector<fs::path>& other) {
    return job.data.format == "text" ? list_text_files(own, job, notes, other) : expand_patterns(own);
  };
  TokenSets sets{list(paths.train, paths.val), list(paths.val, paths.train)};
  if (job.rules() >= DataRules::version_3 && !sets.val.empty()) take_apart(paths, sets, notes);
  if (sets.train.empty())
    job.refuse("data.train", "has no file but those of data.val\nname files to train on");
  if (sets.val.empty() && !paths.val.empty())
    job.refuse("data.val", "has no file but those of data.train\nname other files, or remove it");
  return sets;
}

}  // namespace gputrain
