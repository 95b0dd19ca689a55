#include "nn/cuda/lower.hpp"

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
    return convolve({Convolution::forward, op.x.shape, op.weight.shape, op.y.shape, op.window, op.x.type},
                    op.x, op.weight, op.y);
  }

  Task operator()(const ConvInputGrad& op) {
    return convolve(
        {Convolution::input_gradient, op.dx.shape, op.weight.shape, op.dy.shape, op.window, op.dy.type},
        op.dy, op.weight, op.dx);
  }

  Task operator()(const ConvWeightGrad& op) {
    return convolve(
        {Convolution::weight_gradient, op.x.shape, op.dweight.shape, op.dy.shape, op.window, op.x.type},
        op.dy, op.x, op.dweight);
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

  Task convolve(const Convolution& conv, const Tensor& a, const Tensor& b, const Tensor& result) {
    const auto candidates = [&] {
      if (!libraries_.cudnn) libraries_.cudnn.emplace(options_);
      Candidates all = libraries_.cudnn->candidates(conv);
      if (const std::optional<Matmul> matmul = conv.as_matmul()) {
        for (Candidate& candidate : from_cublas(*matmul)) all.push_back(std::move(candidate));
      }
      return all;
    };
    return tuned({conv.description(), a, b, {}, result, candidates});
  }

  Task tuned(const Problem& problem) {
    const LibraryKernel& kernel = tuner_.choose(problem);
    const Tensor workspace =
        kernel.workspace_bytes > 0
            ? graph_.add(vector_shape(static_cast<std::int64_t>(kernel.workspace_bytes)), DType::u8)
            : Tensor{};
    return {{{problem.a, problem.b, problem.bias}, {problem.result, workspace}},
            [kernel, workspace, a = problem.a, b = problem.b, bias = problem.bias,
             result = problem.result](const Context& at) {
              kernel.launch({at.of<void>(a), at.of<void>(b), at.of<void>(bias), at.of<void>(result),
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

std::vector<Task> lower(Graph& graph, const FusedProgram& program, const CudaOptions& options,
                        Libraries& libraries, Tuner& tuner) {
  Lowering lowering(graph, options, libraries, tuner);
  std::vector<Task> tasks;
  for (const FusedOp& op : program) tasks.push_back(std::visit(lowering, op));
  return tasks;
}

}  // namespace gputrain::nn::cuda
