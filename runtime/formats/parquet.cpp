#include "runtime/formats/parquet.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <gputrain/errors.hpp>
#include <sys/mman.h>

#include "runtime/base/text.hpp"
#include "runtime/os/helpers.hpp"

namespace gputrain {

// The helper gets the open file, and writes the rows to a file in memory. It prints something only if it
// fails.
std::string read_parquet_rows(const fs::path& file, std::size_t max_bytes) {
  const InputFile input(file, "the Parquet file");
  refuse_foreign_file(file);
#ifndef GPUTRAIN_HAS_ARROW
  throw InputError(file.string() +
                   " is a Parquet file, and gputrain was built without Apache Arrow\nrun scripts/fetch-arrow "
                   "and build again, or convert it with pandas");
#endif
  const FileDescriptor rows(memfd_create("rows", MFD_CLOEXEC));
  const FileDescriptor errors(memfd_create("errors", MFD_CLOEXEC));
  const auto contents_of = [](const FileDescriptor& memory, std::size_t limit) {
    return read_file(fmt::format("/proc/self/fd/{}", memory.get()), "the rows", limit);
  };
  Command command = helper_command("gputrain-parquet");
  command.arguments.push_back(std::to_string(max_bytes));
  const std::string ending =
      Process(command, Environment(), errors.get(), {input.descriptor(), rows.get()}).wait();
  std::string text = contents_of(rows, max_bytes + 1);
  if (text.ends_with('\0')) return text.pop_back(), text;
  const std::string reason = contents_of(errors, 1 << 20);
  throw InputError(fmt::format(
      "cannot read the Parquet file {}: {}", file.string(),
      reason.empty() ? "its reader " + ending + "\ncopy the file again" : printable_lines(trimmed(reason))));
}

}  // namespace gputrain
