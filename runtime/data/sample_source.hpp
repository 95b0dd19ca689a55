// Gives any one sample of a data set, laid out for the step, wherever it is kept.
#pragma once

#include <memory>

#include "runtime/data/dataset.hpp"

namespace gputrain {

// Validation samples are numbered after the training samples. Any thread may call it. Throws InputError.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  // With a key, an image gets its random crop, if the run has those.
  virtual void load_input(std::size_t sample, std::optional<nn::RandomKey> key, std::byte* to) const = 0;
  virtual void load_target(std::size_t sample, std::byte* to) const = 0;
};

// Both must outlive the result.
std::unique_ptr<SampleSource> open_samples(const DataDescription& data, const SharedMemory& memory);
std::unique_ptr<SampleSource> open_array_files(const DataDescription& data, const SharedMemory& memory);
std::unique_ptr<SampleSource> open_images(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
