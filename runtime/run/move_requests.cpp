// Implements both sides of a request, and with that the public move_run.
#include "runtime/run/move_requests.hpp"

#include <fmt/format.h>

#include <thread>

#include "runtime/base/text.hpp"
#include "runtime/run/folder_lock.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {
namespace {

constexpr const char* request_prefix = ".move-";

fs::path answer_file(fs::path request) { return request.replace_extension(".answer"); }

// The file is readable whatever the umask, since another user's process may have to read it.
void publish(const fs::path& file, const std::string& text) {
  stage_file(file, text);
  std::error_code unsupported;
  fs::permissions(fs::path(file) += partial_suffix, fs::perms{0644}, unsupported);
  commit_file(file);
}

// NFS remembers for a while that a file was absent, but not when its folder is listed.
bool is_listed(const fs::path& file) {
  return std::any_of(fs::directory_iterator(file.parent_path()), {},
                     [&](const fs::directory_entry& entry) { return entry.path() == file; });
}

}  // namespace

std::vector<fs::path> list_move_requests(const fs::path& folder) {
  std::vector<fs::path> requests;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored); entry != fs::directory_iterator();
       entry.increment(ignored)) {
    if (entry->path().filename().string().starts_with(request_prefix) &&
        entry->path().extension() == ".request" && entry->is_regular_file(ignored))
      requests.push_back(*entry);
  }
  return requests;
}

void answer_move_request(const fs::path& request, const TaskResult& answer) {
  try {
    publish(answer_file(request), json_text(Json::array({answer.kind, answer.text})));
  } catch (const RunError&) {
    // The command that asked sees that its request is gone.
  }
  std::error_code ignored;
  fs::remove(request, ignored);
}

GpuChange move_run(const fs::path& folder, const std::string& gpus) try {
  const std::string name = printable(folder.string());
  if (!fs::exists(folder / "plan.json") || !FolderLock::is_locked(folder))
    throw InputError(
        fmt::format("no run is training in {0}\nif one has stopped there, go on with gputrain --resume "
                    "--output {0} --gpus {1}",
                    name, printable(gpus)));
  if (access(folder.c_str(), W_OK) != 0)
    throw InputError(fmt::format("only who may write to {} can move its run\nask its owner", name));
  const fs::path request = folder / fmt::format("{}{}-{}.request", request_prefix, host_name(), gettid());
  const fs::path answer = answer_file(request);
  fs::remove(answer);
  publish(request, gpus);
  while (fs::exists(request) && !is_listed(answer) && FolderLock::is_locked(folder))
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  fs::remove(request);
  if (!is_listed(answer)) throw RunError(fmt::format("the run in {} ended before it could move", name));
  const Json parts = Json::parse(read_file(answer, "the run's answer", 1 << 20));
  std::error_code not_ours;
  fs::remove(answer, not_ours);
  const TaskResult result{parts.at(0), parts.at(1)};
  result.throw_as_own();
  return Json::parse(result.text).get<GpuChange>();
} catch (const fs::filesystem_error& error) {
  fail_to_read(error);
}

}  // namespace gputrain
