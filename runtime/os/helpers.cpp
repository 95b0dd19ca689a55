#include "runtime/os/helpers.hpp"

#include <fmt/format.h>

#include <charconv>
#include <fstream>

namespace gputrain {
namespace {

// Returns the folder of the executable or library that contains this code. The path comes from /proc, because
// dladdr's can be a symbolic link, or relative to an earlier working folder.
fs::path find_binary_folder() {
  const auto own_address = reinterpret_cast<std::uintptr_t>(&find_binary_folder);
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    const char* last = line.data() + line.size();
    std::from_chars(std::from_chars(line.data(), last, start, 16).ptr + 1, last, end, 16);
    if (start <= own_address && own_address < end && line.find('/') != std::string::npos)
      return fs::path(line.substr(line.find('/'))).parent_path();
  }
  throw RunError("cannot tell where gputrain is installed\nmount /proc");
}

}  // namespace

fs::path helper_file(const std::string& name) {
  const fs::path folder = find_binary_folder();
  for (const char* relative : {".", build::helpers_from_programs, build::helpers_from_libraries}) {
    if (fs::path file = (folder / relative / name).lexically_normal(); access(file.c_str(), R_OK) == 0)
      return file;
  }
  throw RunError(
      fmt::format("cannot find {} in {} or {}\nmove an installation or a build folder only as a whole", name,
                  folder.string(), (folder / build::helpers_from_libraries).lexically_normal().string()));
}

Command helper_command(const std::string& name) { return {helper_file(name), {build::version}}; }

bool is_started_by_own_version(const std::string& name, int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == build::version) return true;
  std::fputs(((argc > 1 ? other_version(name) : name + " is not run by hand; run gputrain") + "\n").c_str(),
             stderr);
  return false;
}

std::string other_version(const std::string& name) {
  return name + " is of another version than the gputrain that uses it; install gputrain again, as a whole";
}

}  // namespace gputrain
