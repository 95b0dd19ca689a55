// Training inside the host's process, a step at a time, on batches that the host brings.
#pragma once

#include <gputrain/config.hpp>
#include <gputrain/tensor.hpp>

#include <cstddef>
#include <functional>

namespace gputrain {

// The processes that train one model together.
struct Peers {
  int rank = 0, size = 1;
  // Copies rank 0's bytes to all the others, as MPI_Bcast does. It is called once, by the constructor.
  std::function<void(void* bytes, std::size_t count)> broadcast = nullptr;
};

// All ranks of a group make the same calls in the same order, but for `evaluate` and the two that save. A
// call has ended when it returns. Any thread may make it, one at a time. All throw InputError, DeviceError or
// RunError.
class Rank {
 public:
  // The config needs `data: {format: host}`. `device` is "cpu", or one GPU as --gpus would name it.
  Rank(const Config& config, const std::string& device, const Peers& peers = {});
  Rank(Rank&& other) noexcept;
  Rank& operator=(Rank&& other) noexcept;
  ~Rank();

  // This rank's part of train.batch_size: the rows of each batch, and where they start in the whole one.
  int rows() const;
  int first_row() const;
  std::int64_t steps() const;

  // One update. Returns train.loss over the whole group's batch.
  double step(const Tensor& inputs, const Tensor& targets);

  // One update with the host's own loss, in three calls. The output lies where the inputs do, until the next
  // `forward`. The gradient is that of a mean over this rank's rows.
  Tensor forward(const Tensor& inputs);
  void backward(const Tensor& gradient_of_output);
  void update();

  // As a Predictor with the present weights would.
  void evaluate(const Tensor& inputs, const Tensor& outputs);

  void save(const std::filesystem::path& weights_file);
  // With the optimizer's state and the step, so that `resume` goes on exactly, with any number of ranks.
  void save_checkpoint(const std::filesystem::path& file);
  void resume(const std::filesystem::path& checkpoint);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace gputrain
