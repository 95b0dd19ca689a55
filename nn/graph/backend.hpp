// The interface of a back end, which runs a graph, and the services that it takes from the runtime.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "nn/graph/collective.hpp"

namespace gputrain::nn {

// Remembers which kernel was fastest for a problem. A stale answer is safe: if no kernel has that name, the
// problem is tuned again.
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

  std::size_t needed, for_activations, available;  // In bytes. `needed` includes `for_activations`.
};

// Returns zeroed memory for the offloaded buffers, aligned to a page of the system. Other ranks may have the
// same memory.
using OffloadAllocator = std::function<std::shared_ptr<std::byte>(std::size_t bytes)>;

// A copy to the device. It may go by way of `staging`, since a running program can still be reading `to`.
struct Upload {
  const void* from;  // In the memory of the host or of the device.
  Tensor staging, to;
};

// Programs run in the order in which they were started, and may still be running when `run` returns.
class Backend {
 public:
  virtual ~Backend() = default;

  // Starts the program with that index. It runs up to its first Pause, or to its end.
  virtual void run(int program) = 0;
  // Continues after a Pause. No other program may have run in between.
  virtual void resume() = 0;
  // Waits for the work that was started before the previous call of this function. The device thus stays
  // busy, while the host cannot run far ahead of it.
  virtual void catch_up() = 0;
  // Waits for all work.
  virtual void finish() = 0;

  // Writing and reading first wait for the running programs.
  virtual void write(const Tensor& tensor, const void* bytes) = 0;
  virtual void read(const Tensor& tensor, void* bytes) = 0;
  // Returns where a persistent or host-visible tensor lies. The host may dereference only the latter.
  virtual void* address(const Tensor& tensor) const = 0;
  // Queues uploads for the next program. It waits only until those of the previous call have left the host.
  virtual void start_uploads(std::span<const Upload> uploads) = 0;

  template <class T>
  std::vector<T> read_as(const Tensor& tensor) {
    std::vector<T> values(tensor.bytes() / sizeof(T));
    read(tensor, values.data());
    return values;
  }
};

}  // namespace gputrain::nn
