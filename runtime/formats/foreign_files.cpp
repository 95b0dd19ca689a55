#include "runtime/formats/foreign_files.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <algorithm>
#include <fstream>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

struct ForeignKind {
  std::string_view signature;  // The file starts with these bytes.
  // Unless it is empty, one of these words is among the file's first bytes, or ends its name.
  std::vector<std::string_view> clues;
  const char* name;
  const char* remedy;
};

const std::vector<ForeignKind>& foreign_kinds() {
  using namespace std::string_view_literals;
  constexpr std::string_view zip = "PK\3\4";
  constexpr const char* save_sheet = "save its sheet as \"CSV UTF-8\"";
  constexpr const char* convert_pytorch =
      "open it with torch.load, and save a state_dict with safetensors.torch.save_file, or each tensor of "
      "data with numpy.save";
  constexpr const char* convert_json =
      "convert it with pandas.read_json(FILE, lines=True).to_csv('table.csv', index=False); for a JSON list, "
      "leave out lines=True";
  constexpr const char* unpack = "unpack it; tables and arrays may be gzipped instead";
  static const std::vector<ForeignKind> kinds{
      {zip, {".xlsx", ".xlsm", "xl/", "[Content_Types]", "docProps/"}, "an Excel workbook", save_sheet},
      {zip, {".ods", "opendocument.spreadsheet"}, "a LibreOffice workbook", save_sheet},
      {zip,
       {".npz", ".npy"},
       "a .npz archive of arrays",
       "open it with numpy.load, and save each array by itself with numpy.save"},
      {zip, {".pt", ".pth", ".ckpt", "data.pkl"}, "a PyTorch file", convert_pytorch},
      {zip, {}, "a zip archive", "unzip it, and name what it holds"},
      {"\xd0\xcf\x11\xe0", {}, "an Excel workbook in the old format", save_sheet},
      {"\x80\x02\x8a\x0a", {}, "a PyTorch file", convert_pytorch},
      {"\x80",
       {".pkl", ".pickle"},
       "a Python pickle",
       "open it in Python, and save arrays with numpy.save, or a table with to_csv"},
      {"PAR1\x15",
       {},
       "a Parquet file under another name",
       "if it holds a table or text, rename it to end in .parquet"},
      {"ARROW1\0"sv,
       {},
       "a Feather file",
       "convert it with pandas.read_feather(FILE).to_csv('table.csv', index=False)"},
      {"\x89HDF", {}, "an HDF5 file", "open it with h5py, and save each array by itself with numpy.save"},
      {"MATLAB 5", {}, "a MATLAB file", "open it with scipy.io.loadmat, and save each array with numpy.save"},
      {"SQLite format 3", {}, "an SQLite database", "export one of its tables as CSV"},
      {"{", {"{\"", "{ \"", ".jsonl", ".ndjson", ".json"}, "JSON or JSON Lines", convert_json},
      {"[", {"[{", ".json"}, "JSON", convert_json},
      {"BZh", {"1AY&SY"}, "compressed with bzip2", unpack},
      {"\xfd"
       "7zXZ",
       {},
       "compressed with xz",
       unpack},
      {"\x28\xb5\x2f\xfd", {}, "compressed with zstd", unpack},
      {"version https://git-lfs", {}, "a Git LFS pointer", "fetch the file itself with git lfs pull"},
      {"<", {"<html", "<!DOCTYPE html", "<!doctype html"}, "a web page", "download the file itself"}};
  return kinds;
}

}  // namespace

bool is_parquet(const fs::path& file) {
  const std::string extension = lowercase(file.extension().string());
  return extension == ".parquet" || extension == ".pq";
}

void refuse_foreign_file(const fs::path& file, std::string_view start) {
  start = start.substr(0, 1024);
  if (is_parquet(file) && start.starts_with("PAR1")) return;
  const std::string name = lowercase(file.filename().string());
  for (const ForeignKind& kind : foreign_kinds()) {
    const auto is_present = [&](std::string_view clue) {
      return name.ends_with(clue) || start.find(clue) != std::string_view::npos;
    };
    if (start.starts_with(kind.signature) &&
        (kind.clues.empty() || std::ranges::any_of(kind.clues, is_present)))
      throw InputError(
          fmt::format("{} is {}, which gputrain does not read\n{}", file.string(), kind.name, kind.remedy));
  }
}

void refuse_foreign_file(const fs::path& file) {
  if (std::error_code absent; !fs::is_regular_file(file, absent)) return;
  std::string start(1024, '\0');
  start.resize(std::ifstream(file).read(start.data(), std::ssize(start)).gcount());
  refuse_foreign_file(file, start);
}

}  // namespace gputrain
