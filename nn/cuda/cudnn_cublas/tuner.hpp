// Picks the fastest of the kernels that cuDNN and cuBLASLt offer for a product, by running them.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nn/cuda/cuda_backend.hpp"
#include "nn/cuda/handles.hpp"

namespace gputrain::nn::cuda {

// `per_channel` may be null. It is the bias of a matrix product, or the sums that a ConvWithStats writes.
struct Operands {
  void *a, *b, *per_channel, *result, *workspace;
  // Only some matrix products have these.
  void *addend = nullptr, *a_scale = nullptr, *b_scale = nullptr, *activated = nullptr;
};

struct LibraryKernel {
  std::size_t workspace_bytes = 0;
  std::function<void(const Operands&, cudaStream_t)> launch;
};

// Building is slow and may fail, so it is put off until a candidate is wanted.
struct Candidate {
  std::string name;
  std::function<std::optional<LibraryKernel>()> build;
};
using Candidates = std::vector<Candidate>;

// A product or a convolution for which a kernel is to be chosen.
struct Problem {
  std::string description;  // Tells this problem from every other, and so serves as the key of the cache.
  Tensor a, b, per_channel, result;
  std::function<Candidates()> candidates;  // Returns those that the libraries expect to be fastest first.
  Tensor addend, a_scale, b_scale, activated;
};

class Tuner {
 public:
  // `memory` bounds operands and workspace together.
  Tuner(const CudaOptions& options, cudaStream_t stream, std::size_t memory, std::size_t max_workspace);

  std::size_t max_workspace() const { return max_workspace_; }
  // Returns nothing if no candidate works.
  const std::optional<LibraryKernel>& choose(const Problem& problem);

 private:
  std::optional<LibraryKernel> build(const Candidate& candidate) const;
  std::optional<LibraryKernel> without_timing(const std::string& key, const Candidates& candidates) const;
  std::optional<LibraryKernel> fastest(const std::string& key, const Problem& problem,
                                       const Candidates& candidates);
  std::optional<Operands> scratch_operands(const Problem& problem, std::size_t workspace_bytes);
  void fill_with_noise(std::size_t bytes) const;
  float time_us(const LibraryKernel& kernel, const Operands& operands, float best_us) const;

  const CudaOptions& options_;
  cudaStream_t stream_;
  std::size_t memory_, max_workspace_;
  DeviceMemory scratch_;
  std::size_t scratch_bytes_ = 0;
  std::string filled_for_;  // The description of the problem whose operands the scratch memory holds.
  std::map<std::string, std::optional<LibraryKernel>> chosen_;
};

}  // namespace gputrain::nn::cuda
