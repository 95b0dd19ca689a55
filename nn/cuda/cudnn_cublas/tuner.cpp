#include "nn/cuda/cudnn_cublas/tuner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "nn/core/random.hpp"
#include "nn/cuda/backend/capture.hpp"
#include "nn/passes/arena.hpp"

namespace gputrain::nn::cuda {

Tuner::Tuner(const CudaOptions& options, cudaStream_t stream, std::size_t memory, std::size_t max_workspace)
    : options_(options), stream_(stream), memory_(memory), max_workspace_(max_workspace) {}

const std::optional<LibraryKernel>& Tuner::choose(const Problem& problem) {
  const std::string key =
      fmt::format("{} tf32={} workspace={}", problem.description, options_.tf32, max_workspace_);
  if (const auto known = chosen_.find(key); known != chosen_.end()) return known->second;
  const Candidates candidates = problem.candidates();
  std::optional<LibraryKernel> kernel = without_timing(key, candidates);
  if (!kernel) kernel = fastest(key, problem, candidates);
  return chosen_[key] = kernel;
}

std::optional<LibraryKernel> Tuner::build(const Candidate& candidate) const {
  std::optional<LibraryKernel> kernel = candidate.build();
  options_.on_progress();
  return kernel && kernel->workspace_bytes <= max_workspace_ ? kernel : std::nullopt;
}

// Returns the cached choice, or the first candidate that builds if none may be timed.
std::optional<LibraryKernel> Tuner::without_timing(const std::string& key,
                                                   const Candidates& candidates) const {
  const bool uses_cache = options_.tuning_cache != nullptr && !options_.deterministic;
  const auto cached = uses_cache ? options_.tuning_cache->find(key) : std::nullopt;
  for (const Candidate& candidate : candidates) {
    if (auto kernel = candidate.name == cached ? build(candidate) : std::nullopt) return kernel;
  }
  if (options_.tunes && !options_.deterministic) return std::nullopt;
  for (const Candidate& candidate : candidates) {
    if (auto kernel = build(candidate)) return kernel;
  }
  return std::nullopt;
}

std::optional<LibraryKernel> Tuner::fastest(const std::string& key, const Problem& problem,
                                            const Candidates& candidates) {
  std::optional<LibraryKernel> best;
  std::string best_name;
  float best_us = INFINITY;
  for (const Candidate& candidate : candidates) {
    const std::optional<LibraryKernel> kernel = build(candidate);
    const std::optional<Operands> operands =
        kernel ? scratch_operands(problem, kernel->workspace_bytes) : std::nullopt;
    if (!operands) continue;
    const float us = time_us(*kernel, *operands, best_us);
    options_.on_timing();
    if (us >= best_us) continue;
    best = kernel;
    best_name = candidate.name;
    best_us = us;
  }

  if (best && options_.tuning_cache != nullptr) options_.tuning_cache->store(key, best_name);
  return best;
}

std::optional<Operands> Tuner::scratch_operands(const Problem& problem, std::size_t workspace_bytes) {
  std::array<std::size_t, 8> offsets{};
  const std::array tensors{problem.a,      problem.b,       problem.per_channel, problem.result,
                           problem.addend, problem.a_scale, problem.activated};
  for (std::size_t i = 0; i < tensors.size(); ++i)
    offsets[i + 1] = offsets[i] + round_up(tensors[i].bytes(), buffer_alignment);
  const std::size_t bytes = offsets.back() + workspace_bytes;
  if (bytes > memory_) return std::nullopt;
  if (bytes > scratch_bytes_) {
    scratch_.reset();
    scratch_ = try_allocate(bytes);
    scratch_bytes_ = scratch_ ? bytes : 0;
    if (!scratch_) return std::nullopt;
    options_.on_allocation();
    filled_for_.clear();
  }
  if (std::exchange(filled_for_, problem.description) != problem.description) fill_with_noise(offsets.back());
  const auto at = [&](std::size_t i) {
    return i == tensors.size() || tensors.at(i) ? scratch_.get() + offsets.at(i) : nullptr;
  };
  return Operands{at(0), at(1), at(2), at(3), at(7), at(4), at(5), at(5), at(6)};
}

// Constant operands draw less power than real data, so a power-limited card would time them as too fast.
void Tuner::fill_with_noise(std::size_t bytes) const {
  std::vector<std::uint8_t> noise(std::min<std::size_t>(bytes, 1 << 16));
  // These bytes make small numbers of either sign in every type.
  for (std::size_t i = 0; i < noise.size(); ++i) noise[i] = (RandomKey{}.at(i).bits & 0x87) | 0x38;
  const auto copy = [&](std::size_t to, const void* from, std::size_t count) {
    check(cudaMemcpyAsync(scratch_.get() + to, from, count, cudaMemcpyDefault, stream_), "to fill memory");
  };
  copy(0, noise.data(), noise.size());
  for (std::size_t filled = noise.size(); filled < bytes; filled *= 2)
    copy(filled, scratch_.get(), std::min(filled, bytes - filled));
  check(cudaStreamSynchronize(stream_), "to fill memory");
}

// Kernels are timed inside a graph, as the step runs them. Launched one by one, small kernels would show only
// the time of their host code.
float Tuner::time_us(const LibraryKernel& kernel, const Operands& operands, float best_us) const {
  const Event start = make_event();
  const Event stop = make_event();
  const auto time_graph = [&](int repeats, int rounds) {
    const Executable graph = capture(stream_, {{[&] {
                                       for (int i = 0; i < repeats; ++i) kernel.launch(operands, stream_);
                                     }}});
    float least = INFINITY;
    for (int round = 0; round < rounds; ++round) {
      check(cudaEventRecord(start.get(), stream_), "to record an event");
      check(cudaGraphLaunch(graph.get(), stream_), "to launch a graph");
      check(cudaEventRecord(stop.get(), stream_), "to record an event");
      check(cudaEventSynchronize(stop.get()), "while timing a kernel");
      float ms = 0;
      check(cudaEventElapsedTime(&ms, start.get(), stop.get()), "to read a time");
      least = std::min(least, 1000 * ms / static_cast<float>(repeats));
      if (least > 2 * best_us + 200) break;  // A kernel this slow is not worth another round.
    }
    return least;
  };
  try {
    kernel.launch(operands, stream_);
  } catch (const std::runtime_error&) {
    return INFINITY;  // Some kernels refuse a problem only when they are launched.
  }
  const float rough_us = time_graph(1, 2);
  // Only a kernel that comes close to the best is timed precisely, by repeating it for about 400 µs.
  if (rough_us > 1.3F * best_us + 10) return rough_us;
  return time_graph(std::clamp(static_cast<int>(400 / rough_us), 2, 16), 3);
}

}  // namespace gputrain::nn::cuda
