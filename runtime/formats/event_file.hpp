// Writes scalar curves as TensorBoard event files.
#pragma once

#include <gputrain/train.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

namespace gputrain {

// Each EventFile creates a new file in its folder. Its methods throw RunError.
class EventFile {
 public:
  using Scalars = std::vector<std::pair<std::string, std::optional<double>>>;

  // The new file tells TensorBoard to discard what earlier files hold from `first_step` on.
  EventFile(const std::filesystem::path& folder, std::int64_t first_step);

  // Writes one point of each tagged curve, such as "train/loss". An empty value is left out.
  void append_scalars(std::int64_t step, const Scalars& scalars) const;
  void append(const Progress& progress) const;
  void append(const Validation& validation) const;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace gputrain
