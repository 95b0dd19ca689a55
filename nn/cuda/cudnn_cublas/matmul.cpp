#include "nn/cuda/cudnn_cublas/matmul.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace gputrain::nn::cuda {
namespace {

void check(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(fmt::format("cuBLAS failed {}: {}", doing, cublasLtGetStatusString(status)));
}

using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

// cuBLAS is column-major, so it sees every matrix transposed, and computes b' * a' = result'.
MatrixLayout layout_of(DType type, std::int64_t rows, std::int64_t columns, bool transposed) {
  if (transposed) std::swap(rows, columns);
  const cudaDataType_t cuda_type = type == DType::bf16   ? CUDA_R_16BF
                                   : type == DType::f16  ? CUDA_R_16F
                                   : type == DType::e4m3 ? CUDA_R_8F_E4M3
                                   : type == DType::e5m2 ? CUDA_R_8F_E5M2
                                                         : CUDA_R_32F;
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, cuda_type, columns, rows, columns), "to describe a matrix");
  return MatrixLayout(layout);
}

struct Descriptors {
  Descriptors(const Matmul& matmul, bool tf32)
      : a(layout_of(matmul.operand_type, matmul.rows, matmul.inner, matmul.a_transposed)),
        b(layout_of(matmul.operand_type == DType::e5m2 ? DType::e4m3 : matmul.operand_type, matmul.inner,
                    matmul.columns, matmul.b_transposed)),
        result(layout_of(matmul.result_type, matmul.rows, matmul.columns, false)) {
    const bool fast = tf32 && matmul.operand_type == DType::f32;
    cublasLtMatmulDesc_t created = nullptr;
    check(cublasLtMatmulDescCreate(&created, fast ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                   CUDA_R_32F),
          "to describe a product");
    product.reset(created);
    set(CUBLASLT_MATMUL_DESC_TRANSA, matmul.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, matmul.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    // An activation or its gradient may be summed in fewer bits. A weight's gradient has much longer sums.
    if (size_of(matmul.operand_type) == 1 && matmul.result_type != DType::f32)
      set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
    if (matmul.relu)
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, matmul.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU);
    if (matmul.bias && !matmul.relu) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    if (!matmul.gelu) return;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        matmul.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, matmul.columns);
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) const {
    check(cublasLtMatmulDescSetAttribute(product.get(), attribute, &value, sizeof(Value)),
          "to describe a product");
  }

  MatrixLayout a, b, result;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product;
};

std::vector<cublasLtMatmulHeuristicResult_t> suggestions(cublasLtHandle_t handle, const Descriptors& d,
                                                         std::uint64_t max_workspace) {
  cublasLtMatmulPreference_t created = nullptr;
  check(cublasLtMatmulPreferenceCreate(&created), "to create a preference");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(created);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(created, attribute, &value, sizeof value),
          "to set a preference");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::min<std::uint64_t>(max_workspace, 32 << 20));
  // The other schemes add partial results in 16 bits.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

  std::vector<cublasLtMatmulHeuristicResult_t> results(16);
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle, d.product.get(), d.b.get(), d.a.get(), d.result.get(), d.result.get(), created,
      static_cast<int>(results.size()), results.data(), &found);
  results.resize(status == CUBLAS_STATUS_SUCCESS ? found : 0);
  return results;
}

}  // namespace

std::string Matmul::description() const {
  return fmt::format("matmul {}x{}x{} transposed={:d}{:d} bias={:d} relu={:d} types={}{}{}{}", rows, inner,
                     columns, a_transposed, b_transposed, bias, relu, static_cast<int>(operand_type),
                     static_cast<int>(result_type), adds ? " adds" : "", gelu ? " gelu" : "");
}

Cublas::Cublas(const CudaOptions& options) : tf32_(options.tf32) {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "to start");
  handle_.reset(handle);
}

Candidates Cublas::candidates(const Matmul& matmul, std::size_t max_workspace) const {
  const auto d = std::make_shared<Descriptors>(matmul, tf32_);
  Candidates candidates;
  for (const cublasLtMatmulHeuristicResult_t& suggestion : suggestions(handle_.get(), *d, max_workspace)) {
    const auto launch = [d, suggestion, handle = handle_.get()](const Operands& operands,
                                                                cudaStream_t stream) {
      const float one = 1;
      const float addend_factor = operands.addend != nullptr ? 1 : 0;
      d->set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.per_channel);
      d->set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, operands.b_scale);
      d->set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, operands.a_scale);
      const bool activates = operands.activated != nullptr;
      if (activates) d->set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, operands.result);
      void* result = activates ? operands.activated : operands.result;
      check(cublasLtMatmul(handle, d->product.get(), &one, operands.b, d->b.get(), operands.a, d->a.get(),
                           &addend_factor, operands.addend != nullptr ? operands.addend : result,
                           d->result.get(), result, d->result.get(), &suggestion.algo, operands.workspace,
                           suggestion.workspaceSize, stream),
            "to multiply");
    };
    candidates.push_back({fmt::format("cublas:{}", candidates.size()),
                          [kernel = LibraryKernel{suggestion.workspaceSize, launch}] { return kernel; }});
  }
  return candidates;
}

}  // namespace gputrain::nn::cuda
