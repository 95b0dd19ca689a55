#include "nn/cuda/cudnn_cublas/convolution.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "nn/cuda/cudnn_cublas/cudnn_descriptor.hpp"
#include "nn/cuda/kernel.hpp"
#include "nn/graph/layer_ops.hpp"

namespace gputrain::nn::cuda {
namespace {

// cuDNN identifies the tensors of a graph by these numbers.
enum Uid : std::int64_t { uid_a = 1, uid_b, uid_result, uid_sums, uid_squares };

struct OperandName {
  cudnnBackendAttributeName_t attribute;
  Uid uid;
};

// cuDNN has separate names for the attributes of each direction.
struct AttributeNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t geometry, alpha, beta;
  OperandName x, weight, y;
};

// The entries are in the order of Convolution::Direction.
constexpr std::array<AttributeNames, 3> attribute_names{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, uid_a},
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, uid_b},
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, uid_result}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, uid_result},
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, uid_b},
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, uid_a}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, uid_b},
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, uid_result},
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, uid_a}},
}};

Descriptor describe_tensor(const Shape& shape, DType type, Uid uid) {
  const cudnnDataType_t cudnn_type = type == DType::bf16  ? CUDNN_DATA_BFLOAT16
                                     : type == DType::f16 ? CUDNN_DATA_HALF
                                                          : CUDNN_DATA_FLOAT;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, {shape.n, shape.c, shape.h, shape.w})
      .set(CUDNN_ATTR_TENSOR_STRIDES, {shape.sample_size(), 1, std::int64_t{shape.w} * shape.c, shape.c})
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {uid})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {32})
      .finalize();
}

Descriptor describe_geometry(const Window& window) {
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {window.padding.h, window.padding.w})
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {window.padding.h, window.padding.w})
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {window.dilation.h, window.dilation.w})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {window.stride.h, window.stride.w})
      .finalize();
}

Descriptor describe_stats(const Descriptor& y, int channels) {
  return Descriptor(CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_GENSTATS_MODE, CUDNN_TYPE_GENSTATS_MODE, CUDNN_GENSTATS_SUM_SQSUM)
      .set(CUDNN_ATTR_OPERATION_GENSTATS_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .refer(CUDNN_ATTR_OPERATION_GENSTATS_XDESC, y)
      .refer(CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC,
             describe_tensor(vector_shape(channels), DType::f32, uid_sums))
      .refer(CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC,
             describe_tensor(vector_shape(channels), DType::f32, uid_squares))
      .finalize();
}

Descriptor describe_graph(cudnnHandle_t handle, const Convolution& conv) {
  const AttributeNames& names = attribute_names.at(conv.direction);
  const Descriptor y = describe_tensor(conv.y, conv.type, names.y.uid);
  const Descriptor operation =
      Descriptor(names.operation)
          .refer(names.geometry, describe_geometry(conv.window))
          .refer(names.x.attribute, describe_tensor(conv.x, conv.type, names.x.uid))
          .refer(names.weight.attribute, describe_tensor(conv.weight, conv.type, names.weight.uid))
          .refer(names.y.attribute, y)
          .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
          .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
          .finalize();
  std::vector operations{operation};
  if (conv.with_stats) operations.push_back(describe_stats(y, conv.y.c));
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .finalize();
}

std::vector<Descriptor> suggested_configs(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristic.try_finalize()) return {};
  return heuristic.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64);
}

std::optional<LibraryKernel> build_kernel(cudnnHandle_t handle, const Descriptor& config, int channels) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  if (!plan.try_finalize()) return std::nullopt;
  const auto launch = [handle, plan, channels](const Operands& operands, cudaStream_t stream) {
    std::vector<std::int64_t> uids{uid_a, uid_b, uid_result};
    std::vector<void*> addresses{operands.a, operands.b, operands.result};
    if (operands.per_channel != nullptr) {
      uids.insert(uids.end(), {uid_sums, uid_squares});
      addresses.insert(addresses.end(),
                       {operands.per_channel, static_cast<float*>(operands.per_channel) + channels});
    }
    const Descriptor pointers =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids)
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, operands.workspace)
            .finalize();
    check(cudnnSetStream(handle, stream), "to take a stream");
    check(cudnnBackendExecute(handle, plan.get(), pointers.get()), "to run a convolution");
  };
  return LibraryKernel{static_cast<std::size_t>(plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)),
                       launch};
}

// cuDNN's fast kernels write a weight gradient in the operands' type, so it passes through the workspace.
LibraryKernel with_f32_result(const LibraryKernel& kernel, const Convolution& conv) {
  const std::size_t staging = round_up(conv.weight.size() * size_of(conv.type), buffer_alignment);
  return {staging + kernel.workspace_bytes, [=](const Operands& operands, cudaStream_t stream) {
            kernel.launch({operands.a, operands.b, nullptr, operands.workspace,
                           static_cast<std::byte*>(operands.workspace) + staging},
                          stream);
            widen(operands.workspace, conv.type, static_cast<float*>(operands.result), conv.weight.size(),
                  stream);
          }};
}

}  // namespace

// Tuning caches on disk have this text as their key, so its wording must stay.
std::string Convolution::description() const {
  constexpr std::array names{"conv", "conv input gradient", "conv weight gradient"};
  return fmt::format("{}{} {}x{}x{}x{} by {}x{}x{}x{} stride={},{} padding={},{} dilation={},{} type={}",
                     is_depthwise(x, weight) ? "depthwise " : "",
                     with_stats ? "conv with moments" : names.at(direction), x.n, x.h, x.w, x.c, weight.n,
                     weight.h, weight.w, weight.c, window.stride.h, window.stride.w, window.padding.h,
                     window.padding.w, window.dilation.h, window.dilation.w, static_cast<int>(type));
}

std::optional<Matmul> Convolution::as_matmul() const {
  if (with_stats || !window.is_pointwise() || weight.c != x.c) return std::nullopt;
  if (direction == forward) return Matmul{x.pixels(), x.c, y.c, false, true, false, false, type, type};
  if (direction == input_gradient)
    return Matmul{x.pixels(), y.c, x.c, false, false, false, false, type, type};
  return Matmul{y.c, x.pixels(), x.c, true, false, false, false, type, DType::f32};
}

Cudnn::Cudnn(const CudaOptions& options) : tf32_(options.tf32), deterministic_(options.deterministic) {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "to start");
  handle_.reset(handle);
}

Candidates Cudnn::candidates(const Convolution& conv) const {
  const auto is_acceptable = [&](const Descriptor& engine) {
    const auto numerics = engine.values<cudnnBackendNumericalNote_t>(
        CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    const auto behavior = engine.values<cudnnBackendBehaviorNote_t>(
        CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    const auto has = [&](cudnnBackendNumericalNote_t note) { return std::ranges::count(numerics, note) > 0; };
    // Compiling an engine takes up to seconds in every run, since only its name can be cached.
    return std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0 &&
           !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
           !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
           !(deterministic_ && has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)) &&
           !(conv.type == DType::f32 && !tf32_ && has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE));
  };
  const bool needs_widening = conv.direction == Convolution::weight_gradient && conv.type != DType::f32;
  const Descriptor graph = describe_graph(handle_.get(), conv);
  Candidates candidates;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    // The fallbacks are slow, but serve any shape.
    if (mode == CUDNN_HEUR_MODE_FALLBACK && (candidates.size() >= 4 || conv.with_stats)) break;
    for (const Descriptor& config : suggested_configs(graph, mode)) {
      const Descriptor engine =
          config.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      if (!is_acceptable(engine)) continue;
      candidates.push_back({fmt::format("cudnn:{}:engine{}", candidates.size(),
                                        engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)),
                            [=, handle = handle_.get()] {
                              const std::optional<LibraryKernel> kernel =
                                  build_kernel(handle, config, conv.y.c);
                              return kernel && needs_widening ? with_f32_result(*kernel, conv) : kernel;
                            }});
    }
  }
  return candidates;
}

}  // namespace gputrain::nn::cuda
