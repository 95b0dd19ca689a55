#include "runtime/worker/tuning_file.hpp"

#include <gputrain/errors.hpp>

#include <algorithm>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_file_bytes = 64 << 20;

// Increase this version whenever a stored name would select a different kernel than before.
constexpr int tuning_version = 1;

}  // namespace

std::map<std::string, std::string> parse_tuning_file(std::string_view text) {
  std::map<std::string, std::string> kernels;
  for (const std::string& line : split(text, '\n')) {
    const std::vector<std::string> fields = split(line, '\t');
    if (fields.size() == 3 && fields[2] == fingerprint(fields[0] + fields[1])) kernels[fields[0]] = fields[1];
  }
  return kernels;
}

TuningFile::TuningFile(const std::optional<fs::path>& folder, const std::string& scope) {
  if (!folder) return;
  std::string name = scope;
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  file_ = *folder / fmt::format("tuning-{}-{}.tsv", tuning_version, name);
  std::error_code error;
  if (!fs::is_regular_file(file_, error)) return;
  try {
    kernels_ = parse_tuning_file(read_file(file_, "", max_file_bytes));
  } catch (const InputError&) {
    fs::remove(file_, error);
  }
}

std::optional<std::string> TuningFile::find(const std::string& problem) {
  const auto known = kernels_.find(problem);
  return known != kernels_.end() ? std::optional(known->second) : std::nullopt;
}

void TuningFile::store(const std::string& problem, const std::string& kernel) {
  kernels_[problem] = kernel;
  if (file_.empty()) return;
  std::error_code error;
  fs::create_directories(file_.parent_path(), error);
  try {
    // The newline comes first, to end any line that a killed writer left unfinished.
    append_to_file(file_, fmt::format("\n{}\t{}\t{}", problem, kernel, fingerprint(problem + kernel)));
  } catch (const RunError&) {
    file_.clear();
  }
}

}  // namespace gputrain
