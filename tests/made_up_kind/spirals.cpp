// A kind of data that only the tests have: points on two interleaved spirals, whose class is their arm. It is
// linked into copies of the programs, and shows that a kind needs no change to the core.
#include <cmath>
#include <numbers>

#include "runtime/data/catalog.hpp"
#include "runtime/data/class_weights.hpp"
#include "runtime/data/kind.hpp"
#include "runtime/data/split.hpp"

namespace gputrain {
namespace {

constexpr int point_count = 240;

struct SpiralOptions {
  double turns = 0;
};

void read_spiral_keys(const Value& section, const std::optional<nn::TokenLimits>& /*model*/,
                      DataSettings& data) {
  data.options = SpiralOptions{section["turns"].number(positive, 0.5)};
}

// Shared memory holds only each sample's number along the spirals, and the workers compute the points.
Dataset load_spirals(const DataJob& job) {
  Dataset dataset;
  const Split split = split_rows(job,
                                 {.count = point_count,
                                  .hash = [] { return RowHashes{}; },
                                  .class_of = [](int point) { return point % 2; }},
                                 dataset);
  std::vector<std::int64_t> points(split.train.begin(), split.train.end());
  points.insert(points.end(), split.val.begin(), split.val.end());
  dataset.samples = Catalog::pack(points, {});

  DataDescription& data = dataset.description;
  data.storage = DataDescription::packed;
  data.layout = {.input = nn::vector_shape(2),
                 .target = nn::vector_shape(1),
                 .output = nn::vector_shape(2),
                 .input_type = nn::DType::f32,
                 .train_samples = static_cast<int>(split.train.size()),
                 .val_samples = static_cast<int>(split.val.size())};
  data.input_normalization = Normalization::none(2);
  data.schema.class_names = {"first", "second"};
  data.schema.state["turns"] = job.options<SpiralOptions>().turns;
  for (const int point : split.train) {
    const int label = point % 2;
    add_class_totals(job, reinterpret_cast<const std::byte*>(&label), 1, dataset);
  }
  return dataset;
}

class SpiralSource : public SampleSource {
 public:
  SpiralSource(const DataDescription& data, const SharedMemory& memory)
      : turns_(data.schema.state.at("turns")), catalog_(memory) {}

  void load_input(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    const std::int64_t point = catalog_.number(sample);
    const double radius = static_cast<double>(point + 20) / point_count;
    const double angle = std::numbers::pi * (2 * turns_ * radius + static_cast<double>(point % 2));
    const std::array position{static_cast<float>(radius * std::cos(angle)),
                              static_cast<float>(radius * std::sin(angle))};
    std::memcpy(to, position.data(), sizeof position);
  }
  void load_target(std::size_t sample, std::optional<nn::RandomKey> /*key*/, std::byte* to) const override {
    const auto label = static_cast<int>(catalog_.number(sample) % 2);
    std::memcpy(to, &label, sizeof label);
  }

 private:
  double turns_;
  Catalog catalog_;
};

std::unique_ptr<SampleSource> open_spirals(const DataDescription& data, const SharedMemory& memory) {
  return std::make_unique<SpiralSource>(data, memory);
}

const nn::Registration spirals_registration([] {
  kind_table()["spirals"] = {.formats = {{"spirals", {.fixed = {"turns"}}}},
                             .read_keys = read_spiral_keys,
                             .load = load_spirals,
                             .open = open_spirals};
});

}  // namespace
}  // namespace gputrain
