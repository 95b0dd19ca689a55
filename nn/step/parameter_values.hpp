// Moves the values of parameters between files, ranks and devices. They travel a block at a time, so that the
// host never needs a whole extra copy of the model.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "nn/core/pipeline.hpp"
#include "nn/graph/backend.hpp"
#include "nn/graph/parameters.hpp"

namespace gputrain::nn {

// Fills `values` with a parameter's values from the index `first` on, in the order that the device has them.
// A block always consists of whole rows, that is, whole output channels.
using ValueSource =
    std::function<void(const Parameter& parameter, std::int64_t first, std::span<float> values)>;

// Returns the number of values in each of a parameter's blocks but the last.
std::int64_t block_size_of(const Parameter& parameter);

// Reads all of a parameter from `source`, and calls use(first, values) for each block.
void for_each_block(const Parameter& parameter, const ValueSource& source,
                    const std::function<void(std::int64_t first, std::span<const float> values)>& use);

// Returns the part of a parameter's tensor that a block of values covers.
Tensor block_of(const Tensor& tensor, std::int64_t first, std::size_t count);

// Writes parameters to the device, while other threads read and round the blocks that come next. With one
// such thread, a source is asked for all its blocks in order, even for those that other ranks keep.
class WeightUploader {
 public:
  WeightUploader(const Graph& graph, Backend& backend, int threads);

  // Writes to the parameter's own copies and to `more_copies`, each of which is in f32 or 16 bits, or absent.
  // The parameter and the source must last until `finish` has returned.
  void add(const Parameter& parameter, const ValueSource& source, std::vector<Tensor> more_copies = {});
  void finish() { pipeline_.finish(); }

 private:
  struct Block {
    std::vector<Tensor> copies;
    std::vector<float> values;
    std::vector<std::uint16_t> halves;
  };

  const Graph& graph_;
  bool reads_all_;
  Pipeline<Block> pipeline_;
};

// These reorder a block in place, between the device's order (NHWC) and PyTorch's (NCHW).
void to_torch_order(const Parameter& parameter, std::span<float> values);
void from_torch_order(const Parameter& parameter, std::span<float> values);

// Returns the values that training starts from. They depend on the seed, and on a parameter's position in
// `parameters`. `threads` affects only the speed.
ValueSource initial_values(const Parameters& parameters, std::uint64_t seed, int threads = 1);

// Whole parameters in host memory, by name. They never change, so copies of this object share them.
class HostValues {
 public:
  HostValues() = default;
  HostValues(const Parameters& parameters, const ValueSource& source);

  void add(const Parameter& parameter, const ValueSource& source);
  bool contains(const Parameter& parameter) const { return by_name_.contains(parameter.name); }
  // Makes this object a ValueSource.
  void operator()(const Parameter& parameter, std::int64_t first, std::span<float> values) const;

 private:
  std::map<std::string, std::shared_ptr<const float>> by_name_;
};

}  // namespace gputrain::nn
