#include "runtime/kinds/text/text_summary.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "runtime/data/ledger.hpp"
#include "runtime/data/transformed.hpp"

namespace gputrain {
namespace {

// Rows may each have keys of their own, and a note names only a few.
constexpr std::size_t max_remembered_keys = 100;

const std::set<std::string> role_parts{"system", "developer", "user", "assistant", "tool"};
const std::set<std::string> reasoning_parts{"reasoning_content", "reasoning", "thinking"};
const std::set<std::string> tool_parts{"tools", "tool_calls", "documents"};

bool is_material(const std::string& part) {
  return role_parts.contains(part) || reasoning_parts.contains(part) || tool_parts.contains(part);
}

std::optional<std::string> find_special_name(const Json& value, const Tokenizer& tokenizer) {
  if (value.is_string()) return tokenizer.find_special_in(value.get_ref<const std::string&>());
  if (!value.is_structured()) return std::nullopt;
  for (const Json& item : value) {
    if (auto name = find_special_name(item, tokenizer)) return name;
  }
  return std::nullopt;
}

// Takes the problems that would make a model learn something else than the files say.
using Objection = std::function<void(const std::string& problem, const std::string& remedy)>;

void settle_parts(const TextSummary& summary, const DataJob& job, const char* name, const Objection& object,
                  Ledger& ledger) {
  for (const auto& [part, count] : summary.parts) {
    if (count.dropped == 0 || !is_material(part)) continue;
    const bool is_ignored = job.options<TextOptions>().layout.ignored.contains(part);
    const std::string what = fmt::format("{}'{}'",
                                         role_parts.contains(part)     ? "the content of the role "
                                         : part == "reasoning_content" ? "<think> blocks or "
                                                                       : "",
                                         part);
    if (count.written == 0 && !is_ignored)
      object(fmt::format("{} has {}, which the chat template leaves out of every conversation", name, what),
             fmt::format("name a template that writes it in data.chat_format, give the template's own name "
                         "for it in data.columns, or list '{}' in data.ignore",
                         part));
    else if (reasoning_parts.contains(part))
      ledger.leave_out({"the chat template leaves out the reasoning of {count} in {set}", "turn"},
                       count.dropped, 0);
    else
      ledger.leave_out({"the chat template leaves out " + what + " {count} in {set}", "time",
                        "name another template in data.chat_format"},
                       count.dropped, std::min(count.dropped, summary.rows));
  }
}

}  // namespace

void TextSummary::count(const TextItem& row, const TokenizedItem& item, const Tokenizer& tokenizer) {
  TextSummary one{.rows = 1,
                  .muted = item.is_muted && std::ranges::count(item.is_learned, true) == 0 ? 1 : 0,
                  .open = item.has_only_open_answers ? 1 : 0,
                  .parts = item.parts,
                  .unused_keys = {row.unused_keys.begin(), row.unused_keys.end()},
                  .found_columns = {row.found_columns.begin(), row.found_columns.end()}};
  if (row.kind != TextItem::document) {
    for (const auto& name : {tokenizer.find_special_in(row.text), tokenizer.find_special_in(row.answer),
                             find_special_name(row.chat.messages, tokenizer)}) {
      if (name && std::exchange(one.spelling, 1) == 0) one.spelt_token = *name;
    }
  }
  add(one);
}

void TextSummary::add(const TextSummary& later) {
  rows += later.rows;
  muted += later.muted;
  open += later.open;
  if (spelling == 0) spelt_token = later.spelt_token;
  spelling += later.spelling;
  for (const auto& [part, count] : later.parts) {
    if (parts.size() >= max_remembered_keys && !parts.contains(part) && !is_material(part)) continue;
    parts[part].written += count.written;
    parts[part].dropped += count.dropped;
  }
  if (unused_keys.size() < max_remembered_keys)
    unused_keys.insert(later.unused_keys.begin(), later.unused_keys.end());
  found_columns.insert(later.found_columns.begin(), later.found_columns.end());
}

void TextSummary::settle(const DataJob& job, const char* name, bool only_shows,
                         std::vector<std::string>& notes) const {
  Ledger of_bytes(name);
  of_bytes.keep(bytes - dropped_bytes);
  of_bytes.leave_out({"left out {count} of {set} for which the tokenizer has no token", "byte",
                      "use a tokenizer that suits the text"},
                     dropped_bytes, dropped_bytes);
  of_bytes.settle(job, notes);

  const Objection object = [&](const std::string& problem, const std::string& remedy) {
    if (!only_shows) throw InputError(problem + "\n" + remedy);
    notes.push_back(problem + ", so training would refuse it; " + remedy);
  };
  const auto& options = job.options<TextOptions>();
  if (20 * spelling > rows && !options.accepts_spelt_tokens && job.rules() >= DataRules::version_3)
    object(
        fmt::format("{} of {} in {} spell a special token such as {}, so they seem to be formatted already",
                    spelling, counted(rows, "example"), name, printable(spelt_token)),
        "remove those marks, since gputrain adds them; or set data.special_tokens to text, and the model "
        "learns to type them");
  if (2 * open > rows && job.starts_a_run())
    object(fmt::format("the chat template puts no mark after the answers of {} in {}, so the model would not "
                       "learn to end one",
                       counted(open, "conversation"), name),
           "name another template in data.chat_format");
  for (const auto& [ours, theirs] : options.layout.columns) {
    if (!found_columns.contains(theirs) && job.starts_a_run() && name != std::string_view("data.val"))
      job.refuse("data.columns", fmt::format("names '{}', which no row of {} has\ncheck its spelling",
                                             printable(theirs), name));
  }
  Ledger ledger(name);
  ledger.keep(rows);
  settle_parts(*this, job, name, object, ledger);
  DataJob lenient = job;
  if (only_shows) lenient.data.max_left_out = 1;
  ledger.settle(lenient, notes);

  std::set<std::string> ignored = unused_keys;
  for (const auto& [part, count] : parts) {
    if (count.written == 0 && !is_material(part)) ignored.insert(part);
  }
  const auto quoted = [](const std::string& key) { return "'" + printable(key.substr(0, 100)) + "'"; };
  const std::string note = "ignored the rows' " + listed_briefly(transformed(ignored, quoted), 10);
  if (!ignored.empty() && std::ranges::count(notes, note) == 0) notes.push_back(note);
}

}  // namespace gputrain
