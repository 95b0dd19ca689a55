#include "nn/cuda/lower.hpp"

#include <fmt/format.h>

#include "nn/cuda/fuse.hpp"

namespace gputrain::nn::cuda {
namespace {

class Lowering {
 public:
  Lowering(Graph& graph, const CudaOptions& options, Libraries& libraries, Tuner& tuner)
      : graph_(graph), options_(options), libraries_(libraries), tuner_(tuner) {}

  // Our own kernels.
  template <class Own>
  Task operator()(const Own& op) {
    return {op.access(), [op](const Context& at) { launch(op, at); }};
  }

  Task operator()(const AllReduce& op) {
    return {op.access(),
            [op, collective = options_.collective](const Context& at) { launch(op, at, *collective); }};
  }

  Task operator()(const Conv& op) {
    return tuned(
        convolution({Convolution::forward, op.x.shape, op.weight.shape, op.y.shape, op.window, op.x.type},
                    op.x, op.weight, op.y));
  }

  Task operator()(const ConvMoments& op) {
    Task task = tuned(with_moments(op));
    task.access.writes.push_back(op.partials);
    return task;
  }

  // cuDNN's kernels for it are known to be fast only in fp16 on Hopper, and may not repeat bit for bit.
  bool has_kernel(const ConvMoments& op) {
    const bool is_worthwhile = op.conv.x.type == DType::f16 && op.conv.y.shape.c % 8 == 0 && options_.fuse &&
                               !options_.deterministic;
    return is_worthwhile && device_attribute(cudaDevAttrComputeCapabilityMajor) == 9 &&
           tuner_.choose(with_moments(op));
  }

  Task operator()(const ConvInputGrad& op) {
    return tuned(convolution(
        {Convolution::input_gradient, op.dx.shape, op.weight.shape, op.dy.shape, op.window, op.dy.type},
        op.dy, op.weight, op.dx));
  }

  Task operator()(const ConvWeightGrad& op) {
    return tuned(convolution(
        {Convolution::weight_gradient, op.x.shape, op.dweight.shape, op.dy.shape, op.window, op.x.type},
        op.dy, op.x, op.dweight));
  }

  Task operator()(const Linear& op, bool relu = false) {
    return multiply({.rows = op.x.shape.n,
                     .inner = op.x.shape.sample_size(),
                     .columns = op.y.shape.c,
                     .b_transposed = true,
                     .relu = relu},
                    op.x, op.weight, op.bias, op.y);
  }

  Task operator()(const LinearRelu& op) { return (*this)(op.linear, true); }

  Task operator()(const LinearInputGrad& op) {
    return multiply({.rows = op.dy.shape.n, .inner = op.dy.shape.c, .columns = op.dx.shape.sample_size()},
                    op.dy, op.weight, {}, op.dx);
  }

  Task operator()(const LinearWeightGrad& op) {
    return multiply({.rows = op.dy.shape.c,
                     .inner = op.dy.shape.n,
                     .columns = op.x.shape.sample_size(),
                     .a_transposed = true},
                    op.dy, op.x, {}, op.dweight);
  }

 private:
  Candidates from_cublas(const Matmul& matmul) {
    if (!libraries_.cublas) libraries_.cublas.emplace(options_);
    return libraries_.cublas->candidates(matmul, tuner_.max_workspace());
  }

  Task multiply(Matmul matmul, const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& result) {
    matmul.bias = static_cast<bool>(bias);
    matmul.operand_type = a.type;
    matmul.result_type = result.type;
    return tuned({matmul.description(), a, b, bias, result, [&] { return from_cublas(matmul); }});
  }

  Problem with_moments(const ConvMoments& op) {
    const Conv& conv = op.conv;
    return convolution(
        {Convolution::forward, conv.x.shape, conv.weight.shape, conv.y.shape, conv.window, conv.x.type, true},
        conv.x, conv.weight, conv.y, op.partials);
  }

  Problem convolution(const Convolution& conv, const Tensor& a, const Tensor& b, const Tensor& result,
                      const Tensor& moments = {}) {
    const auto candidates = [this, conv] {
      if (!libraries_.cudnn) libraries_.cudnn.emplace(options_);
      Candidates all = libraries_.cudnn->candidates(conv);
      if (const std::optional<Matmul> matmul = conv.as_matmul()) {
        for (Candidate& candidate : from_cublas(*matmul)) all.push_back(std::move(candidate));
      }
      return all;
    };
    return {conv.description(), a, b, moments, result, candidates};
  }

  Task tuned(const Problem& problem) {
    const std::optional<LibraryKernel>& chosen = tuner_.choose(problem);
    if (!chosen) {
      throw std::runtime_error(
          fmt::format("cuDNN and cuBLAS have no kernel for {} within {} MiB of workspace\n"
                      "free some GPU memory, raise train.accumulate, or try another train.precision",
                      problem.description, tuner_.max_workspace() >> 20));
    }
    const LibraryKernel& kernel = *chosen;
    const Tensor workspace =
        kernel.workspace_bytes > 0
            ? graph_.add(vector_shape(static_cast<std::int64_t>(kernel.workspace_bytes)), DType::u8)
            : Tensor{};
    return {{{problem.a, problem.b, problem.channels}, {problem.result, workspace}},
            [kernel, workspace, a = problem.a, b = problem.b, channels = problem.channels,
             result = problem.result](const Context& at) {
              kernel.launch({at.of<void>(a), at.of<void>(b), at.of<void>(channels), at.of<void>(result),
                             at.of<void>(workspace)},
                            at.stream);
            }};
  }

  Graph& graph_;
  const CudaOptions& options_;
  Libraries& libraries_;
  Tuner& tuner_;
};

}  // namespace

std::vector<Task> lower(Graph& graph, FusedProgram& program, const CudaOptions& options, Libraries& libraries,
                        Tuner& tuner) {
  Lowering lowering(graph, options, libraries, tuner);
  program =
      fuse_moments(graph, std::move(program), [&](const ConvMoments& op) { return lowering.has_kernel(op); });
  std::vector<Task> tasks;
  for (const FusedOp& op : program) tasks.push_back(std::visit(lowering, op));
  return tasks;
}

}  // namespace gputrain::nn::cuda
