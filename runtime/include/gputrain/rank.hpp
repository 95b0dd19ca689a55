// Rank trains a model inside the calling program's process, a step at a time, on batches that the program
// supplies.
#pragma once

#include <gputrain/config.hpp>
#include <gputrain/tensor.hpp>

#include <cstddef>
#include <functional>

namespace gputrain {

// Peers describes the group of processes that train one model together.
struct Peers {
  int rank = 0, size = 1;
  // `broadcast` copies rank 0's bytes to all other ranks, as MPI_Bcast does. Rank's constructor calls it
  // once.
  std::function<void(void* bytes, std::size_t count)> broadcast = nullptr;
};

// All ranks of a group must make the same calls in the same order, except for `evaluate`, `save` and
// `save_checkpoint`. Calls are synchronous. Any thread may call a Rank, but only one at a time. Its methods
// throw InputError, DeviceError or RunError.
class Rank {
 public:
  // The config needs `data: {format: host}`. `device` is "cpu", or one GPU in the syntax of --gpus.
  Rank(const Config& config, const std::string& device, const Peers& peers = {});
  Rank(Rank&& other) noexcept;
  Rank& operator=(Rank&& other) noexcept;
  ~Rank();

  // Of each batch of train.batch_size samples, this rank takes `rows()` samples, starting at `first_row()`.
  // A short batch, such as an epoch's last, may give it fewer, or none if another rank gets some.
  int rows() const;
  int first_row() const;
  // Returns the number of updates made so far.
  std::int64_t steps() const;

  // Makes one update, and returns train.loss over the whole group's batch.
  double step(const Tensor& inputs, const Tensor& targets);

  // `forward`, `backward` and `update` together make one update with the caller's own loss. The output of
  // `forward` is in the same kind of memory as its inputs, and is valid until the next `forward`. `backward`
  // takes the gradient of a loss that is averaged over this rank's rows.
  Tensor forward(const Tensor& inputs);
  void backward(const Tensor& gradient_of_output);
  void update();

  // Computes the outputs that a Predictor would give with the current weights.
  void evaluate(const Tensor& inputs, const Tensor& outputs);

  void save(const std::filesystem::path& weights_file);
  // Saves the weights, the optimizer's state and the step, so that `resume` continues exactly, with any
  // number of ranks.
  void save_checkpoint(const std::filesystem::path& file);
  void resume(const std::filesystem::path& checkpoint);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace gputrain
