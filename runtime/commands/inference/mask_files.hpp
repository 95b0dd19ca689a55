// The PNG files in which `gputrain predict` gives each pixel's class.
#pragma once

#include "runtime/commands/inference/inference.hpp"

namespace gputrain {

class MaskFiles {
 public:
  // Names a file for each input, and creates the folder. Throws InputError if the model gives no masks, or if
  // a file would be lost.
  MaskFiles(const fs::path& output, bool is_folder, const Inference& inference);

  // A picture's mask has the picture's full size. Several threads may write at once.
  void write(int sample, std::span<const float> logits) const;

 private:
  const Dataset& dataset_;
  std::vector<fs::path> files_;
};

}  // namespace gputrain
