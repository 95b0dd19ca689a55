#include "nn/cuda/backend/lower.hpp"

#include <fmt/format.h>

#include <utility>

#include "nn/cuda/backend/conditional.hpp"
#include "nn/cuda/backend/lower_attention.hpp"
#include "nn/cuda/conv/depthwise.hpp"
#include "nn/cuda/conv/merged_pixels.hpp"
#include "nn/graph/plugin_call.hpp"
#include "nn/graph/run_if.hpp"
#include "nn/passes/fuse.hpp"

namespace gputrain::nn::cuda {
namespace {

void check_sizes(const Graph& graph, const Op& op) {
  for (const Tensor& tensor : op.access().writes) {
    if (tensor.size() <= max_activation_size || !graph.is_temporary(tensor)) continue;
    throw std::runtime_error(
        fmt::format("the result of {} has {} values, but a tensor on a GPU may have at most {}\n"
                    "lower train.batch_size, or raise train.accumulate",
                    op.name(), tensor.size(), max_activation_size));
  }
}

LoweredOp lower_plugin_call(const PluginCall& op) {
  if (!op.cuda)
    throw std::runtime_error("the plugin's " + op.kind +
                             " has no CUDA kernel\nbuild the plugin with one, or use --cpu");
  return {op.access(), [op](const Context& ctx) {
            op.cuda([&](const Tensor& tensor) { return ctx.data<void>(tensor); }, ctx.stream);
          }};
}

class Lowering {
 public:
  Lowering(Graph& graph, const Program& program, const CudaOptions& options, Libraries& libraries,
           Tuner& tuner)
      : graph_(graph),
        options_(options),
        libraries_(libraries),
        tuner_(tuner),
        attention_(graph, program, options, libraries) {}

  LoweredOp lower(const Op& op) {
    if (op.is<Attention, AttentionGrad>()) return attention_.lower(op);
    if (op.is<RunIf>()) return lower_branch(op.get<RunIf>());
    std::optional<LoweredOp> product =
        try_lower<Conv, ConvWithStats, ConvInputGrad, ConvWeightGrad, Linear, FusedLinear, LinearInputGrad,
                  LinearWeightGrad, Fp8Product>(op);
    if (product) return *product;
    if (op.is<Pause>()) return {};
    if (op.is<PluginCall>()) return lower_plugin_call(op.get<PluginCall>());
    return {op.access(),
            [op, launcher = kernel_table().at(op.name())](const Context& ctx) { launcher(op, ctx); }};
  }

  // cuDNN's kernels for ConvWithStats are known to be fast only in fp16 on Hopper, and may not repeat bit for
  // bit.
  bool has_kernel(const ConvWithStats& op) {
    const bool is_worthwhile = op.conv.x.type == DType::f16 && op.conv.y.shape.c % 8 == 0 &&
                               !is_depthwise(op.conv.x.shape, op.conv.weight.shape) && options_.fuse &&
                               !options_.deterministic;
    return is_worthwhile && device_attribute(cudaDevAttrComputeCapabilityMajor) == 9 &&
           tuner_.choose(with_stats(op));
  }

 private:
  LoweredOp lower_branch(const RunIf& op) {
    Access access{{op.condition}, {}};
    std::vector<LoweredOp> body;
    for (const Op& inner : op.body) access.add(body.emplace_back(lower(inner)).access);
    return {access, [body, condition = op.condition](const Context& ctx) {
              capture_if(ctx.stream, ctx.data<int>(condition), [&](cudaStream_t stream) {
                Context inner = ctx;
                inner.stream = stream;
                for (const LoweredOp& lowered : body) lowered.enqueue(inner);
              });
            }};
  }

  template <class... Products>
  std::optional<LoweredOp> try_lower(const Op& op) {
    std::optional<LoweredOp> lowered;
    ((op.is<Products>() ? void(lowered = lower_product(op.get<Products>())) : void()), ...);
    return lowered;
  }

  LoweredOp lower_product(const Conv& op) {
    return tuned(
        convolution({Convolution::forward, op.x.shape, op.weight.shape, op.y.shape, op.window, op.x.type},
                    op.x, op.weight, op.y));
  }

  LoweredOp lower_product(const ConvWithStats& op) {
    LoweredOp lowered = tuned(with_stats(op));
    lowered.access.writes.push_back(op.partials);
    return lowered;
  }

  LoweredOp lower_product(const ConvInputGrad& op) {
    return tuned(convolution(
        {Convolution::input_gradient, op.dx.shape, op.weight.shape, op.dy.shape, op.window, op.dy.type},
        op.dy, op.weight, op.dx));
  }

  LoweredOp lower_product(const ConvWeightGrad& op) {
    return tuned(convolution(
        {Convolution::weight_gradient, op.x.shape, op.dweight.shape, op.dy.shape, op.window, op.x.type},
        op.dy, op.x, op.dweight));
  }

  LoweredOp lower_product(const Linear& op) { return lower_product(FusedLinear{op}); }

  LoweredOp lower_product(const FusedLinear& op) {
    const auto& [x, weight, bias, y, fp8] = op.linear;
    return multiply({.rows = y.shape.pixels(),
                     .inner = weight.shape.sample_size(),
                     .columns = y.shape.c,
                     .b_transposed = true,
                     .relu = op.relu},
                    {.a = x,
                     .b = weight,
                     .per_channel = bias,
                     .result = y,
                     .addend = op.residual,
                     .activated = op.activated});
  }

  LoweredOp lower_product(const LinearInputGrad& op) {
    return multiply(
        {.rows = op.dy.shape.pixels(), .inner = op.dy.shape.c, .columns = op.weight.shape.sample_size()},
        {.a = op.dy, .b = op.weight, .result = op.dx, .addend = op.addend});
  }

  LoweredOp lower_product(const LinearWeightGrad& op) {
    return multiply({.rows = op.dy.shape.c,
                     .inner = op.dy.shape.pixels(),
                     .columns = op.dweight.shape.sample_size(),
                     .a_transposed = true},
                    {.a = op.dy, .b = op.x, .result = op.dweight, .addend = op.addend});
  }

  LoweredOp lower_product(const Fp8Product& op) {
    return multiply(
        {.rows = op.a.shape.n, .inner = op.a.shape.c, .columns = op.b.shape.n, .b_transposed = true},
        {.a = op.a,
         .b = op.b,
         .per_channel = op.bias,
         .result = op.y,
         .addend = op.residual,
         .a_scale = op.a_scale,
         .b_scale = op.b_scale});
  }

  Candidates from_cublas(const Matmul& matmul) {
    if (!libraries_.cublas) libraries_.cublas.emplace(options_);
    return libraries_.cublas->candidates(matmul, tuner_.max_workspace());
  }

  // The caller gives the sizes in `matmul` and the tensors in `problem`, and this fills in the rest.
  LoweredOp multiply(Matmul matmul, Problem problem) {
    matmul.bias = static_cast<bool>(problem.per_channel);
    matmul.adds = static_cast<bool>(problem.addend);
    matmul.gelu = static_cast<bool>(problem.activated);
    matmul.operand_type = problem.a.type;
    matmul.result_type = problem.result.type;
    problem.description = matmul.description();
    problem.candidates = [&] { return from_cublas(matmul); };
    return tuned(problem);
  }

  Problem with_stats(const ConvWithStats& op) {
    const Conv& conv = op.conv;
    return convolution(
        {Convolution::forward, conv.x.shape, conv.weight.shape, conv.y.shape, conv.window, conv.x.type, true},
        conv.x, conv.weight, conv.y, op.partials);
  }

  Problem convolution(const Convolution& conv, const Tensor& a, const Tensor& b, const Tensor& result,
                      const Tensor& stats = {}) {
    return {conv.description(), a, b, stats, result, [this, conv] { return candidates_for(conv); }};
  }

  Candidates candidates_for(const Convolution& conv) {
    const std::optional<Matmul> matmul = conv.as_matmul();
    if (matmul && !conv.x.is_spatial()) return from_cublas(*matmul);
    if (!libraries_.cudnn) libraries_.cudnn.emplace(options_);
    Candidates all = libraries_.cudnn->candidates(conv);
    if (matmul) std::ranges::move(from_cublas(*matmul), std::back_inserter(all));
    for (const int factor : {2, 4}) add_merged_candidates(conv, factor, all);
    if (!is_depthwise(conv.x, conv.weight)) return all;
    // The rest of cuDNN's kernels are those for any groups, which would take seconds to time.
    all.resize(std::min<std::size_t>(all.size(), 2));
    all.insert(all.begin(), {{"strips", [conv] { return depthwise_by_strips(conv); }},
                             {"pixels", [conv] { return depthwise_by_pixels(conv); }}});
    return all;
  }

  // cuDNN is queried only when one of these candidates is built, which is rare once the choice is cached.
  void add_merged_candidates(const Convolution& conv, int factor, Candidates& all) {
    constexpr std::size_t count = 6;
    const std::optional<Convolution> merged = merge_pixels(conv, factor);
    const auto offered = std::make_shared<Candidates>();
    for (std::size_t i = 0; merged && i < count; ++i) {
      const auto build = [=, this]() -> std::optional<LibraryKernel> {
        if (offered->empty()) *offered = libraries_.cudnn->candidates(*merged);
        const std::optional<LibraryKernel> kernel =
            i < offered->size() ? (*offered)[i].build() : std::nullopt;
        return kernel ? std::optional(through_merged_pixels(conv, *merged, *kernel)) : std::nullopt;
      };
      all.push_back({fmt::format("merged{}:{}", factor, i), build});
    }
  }

  LoweredOp tuned(const Problem& problem) {
    const std::optional<LibraryKernel>& chosen = tuner_.choose(problem);
    if (!chosen) {
      throw std::runtime_error(
          fmt::format("cuDNN and cuBLAS have no kernel for {} within {} MiB of workspace\n"
                      "free some GPU memory, raise train.accumulate, or try another train.precision",
                      problem.description, tuner_.max_workspace() >> 20));
    }
    const Tensor workspace = add_workspace(graph_, chosen->workspace_bytes);
    return {{{problem.a, problem.b, problem.per_channel, problem.addend, problem.a_scale, problem.b_scale},
             {problem.result, problem.activated, workspace}},
            [kernel = *chosen, workspace, problem](const Context& ctx) {
              const auto at = [&](const Tensor& tensor) { return ctx.data<void>(tensor); };
              kernel.launch(
                  {at(problem.a), at(problem.b), at(problem.per_channel), at(problem.result), at(workspace),
                   at(problem.addend), at(problem.a_scale), at(problem.b_scale), at(problem.activated)},
                  ctx.stream);
            }};
  }

  Graph& graph_;
  const CudaOptions& options_;
  Libraries& libraries_;
  Tuner& tuner_;
  AttentionLowering attention_;
};

}  // namespace

std::vector<LoweredOp> lower(Graph& graph, Program& program, const CudaOptions& options, Libraries& libraries,
                             Tuner& tuner) {
  for (const Op& op : program) check_sizes(graph, op);
  Lowering lowering(graph, program, options, libraries, tuner);
  program =
      fuse_stats(graph, std::move(program), [&](const ConvWithStats& op) { return lowering.has_kernel(op); });
  std::vector<LoweredOp> lowered;
  for (const Op& op : program)
    lowered.emplace_back(lowering.lower(op)).access.recomputed = op.access().recomputed;
  return lowered;
}

}  // namespace gputrain::nn::cuda
