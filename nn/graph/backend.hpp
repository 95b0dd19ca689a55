// What runs a graph, and the services that it takes from the runtime.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "nn/core/tensor.hpp"

namespace gputrain::nn {

class Collective {
 public:
  virtual ~Collective() = default;
  // In place, over all ranks. `stream` is the CUDA stream, or null on the CPU.
  virtual void sum(float* values, std::size_t count, void* stream) = 0;
};

// Remembers which kernel was fastest for a problem. Any answer is safe: an unknown one is tuned again.
class TuningCache {
 public:
  virtual ~TuningCache() = default;
  virtual std::optional<std::string> find(const std::string& problem) = 0;
  virtual void store(const std::string& problem, const std::string& kernel) = 0;
};

struct OutOfMemory : std::runtime_error {
  OutOfMemory(std::size_t needed, std::size_t for_activations, std::size_t available)
      : std::runtime_error("out of memory"),
        needed(needed),
        for_activations(for_activations),
        available(available) {}

  std::size_t needed, for_activations, available;  // bytes
};

// Programs run in the order given, possibly after `run` returns.
class Backend {
 public:
  virtual ~Backend() = default;

  // Both run up to the next Pause, or the end. No other program may run in a pause.
  virtual void run(int program) = 0;
  virtual void resume() = 0;
  // Waits for all that was started before the previous call, which keeps the device busy and the host close.
  virtual void catch_up() = 0;
  virtual void finish() = 0;

  // Both wait for running programs.
  virtual void write(const Tensor& tensor, const void* bytes) = 0;
  virtual void read(const Tensor& tensor, void* bytes) = 0;
  // Of a tensor that is not temporary. The host can read only those that are host-visible.
  virtual void* address(const Tensor& tensor) const = 0;
  // In order with the programs, without waiting.
  virtual void start_copy(const Tensor& host_visible, const Tensor& to) = 0;

  template <class T>
  std::vector<T> read_as(const Tensor& tensor) {
    std::vector<T> values(tensor.bytes() / sizeof(T));
    read(tensor, values.data());
    return values;
  }
};

}  // namespace gputrain::nn
