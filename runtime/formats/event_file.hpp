// Writes scalar curves as TensorBoard event files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace gputrain {

// Each EventFile creates a new file in its folder. Its methods throw RunError.
class EventFile {
 public:
  // The new file tells TensorBoard to discard what earlier files hold from `first_step` on.
  EventFile(const std::filesystem::path& folder, std::int64_t first_step);

  // Writes one point of each curve. Its tag is the prefix and the name, such as "train/loss".
  void append(std::int64_t step, const std::string& prefix,
              const std::map<std::string, double>& scalars) const;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace gputrain
