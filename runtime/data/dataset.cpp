#include "runtime/data/dataset.hpp"

#include "nn/passes/arena.hpp"
#include "runtime/data/channel_sums.hpp"

namespace gputrain {
namespace {

// Returns each channel's scale followed by each channel's shift, such that stored value * scale + shift is
// normalised. `unit` is what a stored 1 stands for.
std::vector<float> normalization_coefficients(const Normalization& normalization, double unit) {
  std::vector<float> rows;
  for (const double deviation : normalization.std) rows.push_back(static_cast<float>(unit / deviation));
  for (std::size_t c = 0; c < normalization.mean.size(); ++c)
    rows.push_back(static_cast<float>(-normalization.mean[c] / normalization.std[c]));
  return rows;
}

}  // namespace

std::array<std::size_t, 5> DataDescription::offsets() const {
  std::array<std::size_t, 5> result{};
  for (std::size_t part = 0; part < 4; ++part) {
    const std::size_t count = part < 2 ? layout.train_samples : layout.val_samples;
    result[part + 1] = result[part] + nn::round_up(count * (part % 2 == 0 ? input_bytes() : target_bytes()),
                                                   nn::buffer_alignment);
  }
  return result;
}

std::size_t DataDescription::input_offset(std::size_t sample) const {
  const std::size_t train = layout.train_samples;
  return sample < train ? sample * input_bytes() : offsets()[2] + (sample - train) * input_bytes();
}

std::size_t DataDescription::target_offset(std::size_t sample) const {
  const std::size_t train = layout.train_samples;
  return sample < train ? offsets()[1] + sample * target_bytes()
                        : offsets()[3] + (sample - train) * target_bytes();
}

nn::TrainingData DataDescription::view(const SharedMemory& memory) const {
  const auto part = [&](std::size_t index) {
    return storage == samples ? memory.data() + offsets()[index] : nullptr;
  };
  nn::TrainingData data = without_samples();
  data.train = {part(0), part(1)};
  data.val = {part(2), part(3)};
  return data;
}

nn::TrainingData DataDescription::without_samples() const {
  return {
      .input_normalization = normalization_coefficients(input_normalization, value_scale(layout.input_type)),
      .target_normalization = normalization_coefficients(target_normalization, 1),
      .class_weights = class_weights};
}

// The samples may take a third of the GPU's memory, which leaves the larger part for the training step. A
// rank on the CPU copies them only if they take less than 1 GiB.
nn::DataMode DataDescription::mode_for(std::optional<std::int64_t> room_mib) const {
  const bool fits = static_cast<std::int64_t>(offsets().back() >> 20) < room_mib.value_or(3 << 10) / 3;
  return storage == samples && fits && !edits_samples ? nn::DataMode::resident : nn::DataMode::streamed;
}

}  // namespace gputrain
