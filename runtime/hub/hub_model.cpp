#include "runtime/hub/hub_model.hpp"

#include <fmt/format.h>
#include <gputrain/errors.hpp>

#include <fstream>
#include <mutex>
#include <regex>
#include <thread>

#include "runtime/base/meter.hpp"
#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"
#include "runtime/hub/download.hpp"

namespace gputrain {
namespace {

std::string variable_or(const char* name, const std::string& fallback) {
  const std::string value = text_variable(name);
  if (value.empty()) return fallback;
  return value.starts_with("~/") ? variable_or("HOME", "~") + value.substr(1) : value;
}

fs::path hub_home() {
  return variable_or("HF_HOME",
                     variable_or("XDG_CACHE_HOME", variable_or("HOME", ".") + "/.cache") + "/huggingface");
}

std::string hub_endpoint() {
  const std::string url = variable_or("HF_ENDPOINT", "https://huggingface.co");
  return url.substr(0, url.find_last_not_of('/') + 1);
}

// What the Hub calls a commit or a checksum becomes a file name, so nothing else may pass.
bool is_hex(const std::string& text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// Follows redirects, and gives the token to no server but the Hub. A HEAD ends at the Hub's own description
// of a large file.
HttpResponse ask_hub_once(const HttpRequest& first) {
  const std::string offline = lowercase(variable_or("HF_HUB_OFFLINE", ""));
  if (offline == "1" || offline == "true" || offline == "yes" || offline == "on")
    return {.failure = "HF_HUB_OFFLINE is set"};
  const std::string token(trimmed(variable_or(
      "HF_TOKEN", read_first_line(variable_or("HF_TOKEN_PATH", hub_home() / "token")).value_or(""))));
  HttpRequest request = first;
  request.headers.emplace_back("Accept-Encoding: identity");
  for (int hop = 0; hop < 10 && lowercase(request.url).starts_with("http"); ++hop) {
    HttpRequest own = request;
    if (!token.empty() && request.url.starts_with(hub_endpoint() + "/"))
      own.headers.push_back("Authorization: Bearer " + printable(token));
    HttpResponse response = send_request(own);
    if (response.redirect.empty() || (!request.on_body && response.headers.contains("x-linked-etag")))
      return response;
    request.url = response.redirect;
  }
  return {.failure = "its address leads to no file over HTTP"};
}

bool is_busy(const HttpResponse& response) { return response.status == 429 || response.status >= 500; }

bool is_unreachable(const HttpResponse& response) { return !response.failure.empty() || is_busy(response); }

// Asks a busy Hub up to five times, with pauses that double, unless it names their length.
HttpResponse ask_hub(const HttpRequest& request) {
  constexpr std::int64_t longest_pause_s = 300;
  for (std::chrono::milliseconds pause(500);; pause *= 2) {
    HttpResponse response = ask_hub_once(request);
    if (!is_busy(response) || pause > std::chrono::seconds(4) || response.retry_after_s > longest_pause_s)
      return response;
    const auto end = std::chrono::steady_clock::now() +
                     (response.retry_after_s > 0 ? std::chrono::seconds(response.retry_after_s) : pause);
    // The report lets the program show the pause, and end it on a signal.
    for (; std::chrono::steady_clock::now() < end;
         std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      if (on_file_progress()) on_file_progress()("waiting, since the Hub is busy", 0, 0);
    }
  }
}

void check_response(const HttpResponse& response, const std::string& model, const std::string& file) {
  if (is_unreachable(response))
    throw InputError(fmt::format(
        "cannot get {} of hf:{} from {}: {}\nit is not in the cache either; on a machine that reaches the "
        "Hub, `gputrain model hf:{}` puts it there",
        file, model, hub_endpoint(),
        response.failure.empty() ? fmt::format("it answers {}", response.status) : response.failure, model));
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo")
    throw InputError(fmt::format(
        "hf:{0} is gated\naccept its terms at {1}/{0}, and set HF_TOKEN to a token of that account", model,
        hub_endpoint()));
  if (code == "EntryNotFound")
    throw InputError(fmt::format("hf:{} has no {}\nname a model that has one", model, file));
  if (response.status >= 400)
    throw InputError(
        fmt::format("the Hub answers {} for {} of hf:{}\ncheck the name and the revision; a private or gated "
                    "model needs HF_TOKEN",
                    response.status, file, model));
}

struct RemoteFile {
  std::string model, name, url, checksum;
  std::uint64_t size = 0;
};

// Continues what `partial` holds, for as long as an attempt makes progress.
void download(const RemoteFile& file, const fs::path& partial) {
  const auto stored = [&] {
    return static_cast<std::uint64_t>(std::max<std::int64_t>(FileStamp::of(partial).size, 0));
  };
  std::uint64_t most = stored();
  for (int fruitless = 0; stored() < file.size;) {
    std::uint64_t done = stored();
    std::ofstream output;
    const auto on_body = [&](long status, std::string_view bytes) {
      if (!output.is_open()) {
        if (status != 206) done = 0;  // The server ignores the range, and sends the whole file.
        output.open(partial, std::ios::binary | (done > 0 ? std::ios::app : std::ios::trunc));
      }
      done += bytes.size();
      if (done > file.size)
        throw InputError(
            fmt::format("{} of hf:{} is longer than the Hub says\ntry again later", file.name, file.model));
      if (!(output << bytes << std::flush))
        throw InputError(fmt::format("cannot write {}: {}\nfree some space, or set HF_HOME to another folder",
                                     partial.string(), errno_text()));
      report_file_progress("downloading " + file.model + "/" + file.name, done, file.size);
    };
    HttpResponse response = ask_hub(
        {file.url, done > 0 ? std::vector{fmt::format("Range: bytes={}-", done)} : std::vector<std::string>(),
         on_body});
    if (done < file.size && response.status < 400 && response.failure.empty())
      response.failure = "the download ends early";
    fruitless = done > most ? 0 : fruitless + 1;
    most = std::max(most, done);
    if (response.failure.empty() || fruitless == 3) check_response(response, file.model, file.name);
  }
}

// A large file is named by its SHA-256, and a small one as git names it.
void fetch_blob(const RemoteFile& file, const fs::path& blob) {
  const fs::path partial = blob.string() + ".incomplete";
  download(file, partial);
  const std::string digest = is_hex(file.checksum, 64)
                                 ? file_digest("SHA256", "", partial)
                                 : file_digest("SHA1", fmt::format("blob {}", file.size) + '\0', partial);
  if (digest != file.checksum) {
    fs::remove(partial);
    throw InputError(fmt::format(
        "{} of hf:{} arrived with a wrong checksum, and was discarded\ntry again; a proxy may be changing it",
        file.name, file.model));
  }
  sync_to_disk(partial);
  fs::rename(partial, blob);
}

}  // namespace

HubModel::HubModel(const std::string& name) {
  static const std::regex form(R"(hf:(\w[\w.-]{0,95})/(\w[\w.-]{0,95})(?:@(\w[\w./-]{0,199}))?)");
  std::smatch parts;
  if (name.size() > 500 || name.find("..") != std::string::npos || !std::regex_match(name, parts, form))
    throw InputError(
        fmt::format("'{}' is not the name of a model on the Hub\nwrite it like hf:timm/resnet18.a1_in1k, "
                    "with an optional @REVISION",
                    printable(name)));
  repository_ = parts.format("$1/$2");
  cache_ = fs::absolute(variable_or("HF_HUB_CACHE", hub_home() / "hub")) / parts.format("models--$1--$2");
  // A process looks a revision up only once, so that all of a command's files come from one commit.
  static std::mutex mutex;
  static std::map<fs::path, std::string> commits;
  const std::lock_guard lock(mutex);
  const std::string revision = parts[3].matched ? parts[3].str() : "main";
  std::string& commit = commits[cache_ / revision];
  if (commit.empty()) commit = is_hex(revision, 40) ? revision : find_commit(revision);
  commit_ = commit;
}

std::string HubModel::url_of(const std::string& revision, const std::string& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", hub_endpoint(), repository_,
                     std::regex_replace(revision, std::regex("/"), "%2F"), file);
}

std::string HubModel::find_commit(const std::string& revision) const {
  const fs::path reference = cache_ / "refs" / revision;
  std::string cached = read_first_line(reference).value_or("");
  const HttpResponse response =
      (is_hex(cached, 40) ? ask_hub_once : ask_hub)({url_of(revision, "config.json")});
  std::string commit = response.header("x-repo-commit");
  if (!is_hex(commit, 40) || response.status == 401 || response.status == 403) {
    if (is_hex(cached, 40)) return cached;
    check_response(response, repository_, "config.json");
    throw InputError(fmt::format("{} names no commit for hf:{}\ncheck that HF_ENDPOINT is a Hub",
                                 hub_endpoint(), repository_));
  }
  // A cache that others share may be read-only, and still hold the files.
  std::error_code ignored;
  fs::create_directories(reference.parent_path(), ignored);
  if (commit != cached) std::ofstream(reference) << commit;
  return commit;
}

bool HubModel::is_cached(const std::string& file) const {
  std::error_code absent;
  return fs::exists(cache_ / "snapshots" / commit_ / file, absent);
}

bool HubModel::has(const std::string& file) const {
  if (is_cached(file)) return true;
  const fs::path mark = cache_ / ".no_exist" / commit_ / file;
  std::error_code ignored;
  if (fs::exists(mark, ignored)) return false;
  const HttpResponse response = ask_hub({url_of(commit_, file)});
  if (response.header("x-error-code") == "EntryNotFound") {
    fs::create_directories(mark.parent_path(), ignored);
    std::ofstream(mark).close();
  }
  // huggingface_hub marks only the absent files that it was asked for, so a model that it has cached counts
  // as complete. These files are the exception, since doing without them would change a result unnoticed.
  const bool is_essential = file == "tokenizer.json" || file == "preprocessor_config.json";
  if (is_unreachable(response) && !is_essential && fs::exists(cache_ / "snapshots" / commit_, ignored))
    return false;
  if (response.status != 404) check_response(response, repository_, file);
  return response.status != 404;
}

fs::path HubModel::fetch(const std::string& file) const try {
  fs::path link = cache_ / "snapshots" / commit_ / file;
  if (fs::exists(link)) return link;
  const HttpResponse response = ask_hub({url_of(commit_, file)});
  check_response(response, repository_, file);
  const bool is_large = response.headers.contains("x-linked-etag");
  const std::string tag = std::regex_replace(
      response.header(is_large ? "x-linked-etag" : "etag").substr(0, 200), std::regex("^W/|\""), "");
  const std::string linked_size = response.header("x-linked-size");
  // The Hub redirects the request for a small file too, and then leaves its size to the next answer.
  const std::string length =
      !linked_size.empty()
          ? linked_size
          : (response.redirect.empty() ? response : ask_hub({response.redirect})).header("content-length");
  const std::optional<std::uint64_t> size = parse_number<std::uint64_t>(length);
  if (size.value_or(0) == 0 || (!is_hex(tag, 40) && !is_hex(tag, 64)))
    throw InputError(
        fmt::format("{} gives no size or checksum for {} of hf:{}\ncheck that HF_ENDPOINT is a Hub",
                    hub_endpoint(), file, repository_));

  // huggingface_hub locks the same file.
  const FileDescriptor lock =
      lock_file(cache_.parent_path() / ".locks" / cache_.filename() / (tag + ".lock"));
  const fs::path blob = cache_ / "blobs" / tag;
  fs::create_directories(blob.parent_path());
  fs::create_directories(link.parent_path());
  if (!fs::exists(blob)) fetch_blob({repository_, file, url_of(commit_, file), tag, size.value_or(0)}, blob);
  if (!fs::is_symlink(link)) fs::create_symlink("../../blobs/" + tag, link);
  return link;
} catch (const fs::filesystem_error& error) {
  throw InputError(
      fmt::format("cannot use the Hub's cache at {}: {}\nset HF_HOME to a folder that you can write",
                  error.path1().string(), error.code().message()));
}

}  // namespace gputrain
