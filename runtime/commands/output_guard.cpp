#include "runtime/commands/output_guard.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/kinds/pictures/image_files.hpp"
#include "runtime/run/folder_rules.hpp"
#include "runtime/yaml/node.hpp"

namespace gputrain {
namespace {

fs::path resolved(const fs::path& path) {
  std::error_code unreadable;
  return fs::weakly_canonical(fs::absolute(path, unreadable), unreadable);
}

// A folder of links leads to files elsewhere, so the file counts both where it is named and where it is.
bool lies_in(const fs::path& file, const fs::path& folder) {
  for (const fs::path& place : {resolved(file), fs::absolute(file).lexically_normal()}) {
    for (fs::path above = place; above.has_relative_path();) {
      if (is_same_file(above = above.parent_path(), folder)) return true;
    }
  }
  return false;
}

}  // namespace

// A config that needs plugins cannot be read as settings, but every path in a resolved one is absolute.
void OutputGuard::protect_paths_in(const std::string& resolved_yaml) {
  const Node config = parse_yaml(resolved_yaml, {"config.yaml"});
  const Node* data = config.find("data");
  const bool has_manifest = data != nullptr && data->find("image_column") != nullptr;
  for (const auto& [key, path] : absolute_paths(config, "config")) {
    (has_manifest && key == "config.data.path" ? manifest_folders_ : inputs_).push_back(path);
    if (!has_manifest && key.starts_with("config.data.")) data_.push_back(path);
    if (has_manifest && !is_folder(path)) manifest_folders_.push_back(path.parent_path());
  }
}

void OutputGuard::protect(const StoredModel& model) {
  protect(is_published(model.source) ? model.file.parent_path() : model.file);
  if (const std::optional<BaseModel> base = base_named_in(model.tensors)) protect(fs::path(base->source));
  if (const std::optional<fs::path> run = run_folder_of(model.file)) protect_inputs_of_run(*run);
}

void OutputGuard::protect_inputs_of_run(const fs::path& folder) {
  if (FileStamp::of(folder / "plan.json").size >= 0 && FileStamp::of(folder / "config.yaml").size >= 0)
    protect_paths_in(read_file(folder / "config.yaml", "the run's config", max_yaml_bytes));
}

// An earlier output in a folder of inputs counts as an input only if it is a picture.
bool OutputGuard::is_input(const fs::path& file, bool is_of_own_kind) const {
  const auto reads_it = [&](const fs::path& input) {
    if (is_folder(input)) return lies_in(file, input) && (!is_of_own_kind || is_picture(file));
    return is_same_file(file, input) ||
           (is_same_file(resolved(file).parent_path(), input.parent_path()) &&
            fnmatch(input.filename().c_str(), resolved(file).filename().c_str(), FNM_PERIOD) == 0);
  };
  const auto holds_it = [&](const fs::path& folder) { return lies_in(file, folder); };
  return std::ranges::any_of(inputs_, reads_it) ||
         (!is_of_own_kind && is_picture(file) && std::ranges::any_of(manifest_folders_, holds_it));
}

void OutputGuard::check_folder_for_pictures(const fs::path& folder) const {
  for (const fs::path& data : data_) {
    if (is_folder(data) && lies_in(folder / "picture", data))
      throw InputError(printable(folder.string()) + " lies in " + printable(data.string()) +
                       ", whose pictures this command or its run reads\nname a folder outside that");
  }
}

void OutputGuard::check(const fs::path& output, const IsOwnKind& is_own_kind) const {
  const auto refuse = [&](const char* problem) { throw InputError(printable(output.string()) + problem); };
  const std::optional<fs::path> run = run_folder_of(output);
  const std::string name = run ? resolved(output).lexically_relative(*run).string() : "";
  if (is_run_file(name) || name.starts_with("slurm-"))
    refuse(" is a run's own file, and would be lost\nname another file to write");
  // The shell has already decided what becomes of a file behind /dev/stdout.
  std::error_code absent;
  if (!fs::is_regular_file(output, absent) || output.string().starts_with("/dev/std") ||
      output.string().starts_with("/dev/fd/"))
    return;
  const InputFile file(output, "the file to be replaced");
  const bool is_of_own_kind = file.size() == 0 || is_own_kind(file.read_string(0, 1 << 16));
  if (is_input(output, is_of_own_kind))
    refuse(" is an input too, of this command or of its run, and would be lost\nname another file to write");
  if (!is_of_own_kind && !overwrite_)
    refuse(" is not what this command writes, and would be lost\nname another file, or add --overwrite");
}

}  // namespace gputrain
