// Checks that no layer lacks a part. None of this needs a GPU.
#include <gmock/gmock.h>

#include "nn/graph/attention_ops.hpp"
#include "nn/layers/table.hpp"
#include "nn/passes/fuse.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/text.hpp"
#include "tests/nn/op_harness.hpp"
#ifdef GPUTRAIN_HAS_CUDA
#include "nn/cuda/backend/lower.hpp"
#endif

namespace gputrain::nn {
namespace {

TEST(LayerTable, EveryLayerHasAnOpCase) {
  std::set<std::string> kinds;
  for (const OpCase& op_case : op_cases()) {
    const OpGraph built(op_case, DType::f32);
    for (const TracedLayer& layer : built.forward.layers) kinds.insert(layer.kind);
  }
  EXPECT_THAT(kinds, testing::IsSupersetOf(layer_table().names()));
}

TEST(LayerTable, EveryLayerIsInTheManual) {
  const std::string manual = read_file(GPUTRAIN_SOURCE_DIR "/docs/config.md", "the manual", 1 << 20);
  const std::size_t table = manual.find("| Layer |");
  std::string first_cells;
  for (const std::string& row : split(manual.substr(table, manual.find("\n\n", table) - table), '\n'))
    first_cells += split(row, '|').at(1);
  for (const std::string& name : layer_table().names())
    EXPECT_NE(first_cells.find("`" + name + "`"), std::string::npos) << name;
}

TEST(LayerTable, EveryOpOfInferenceExportsToOnnx) {
  for (const OpCase& op_case : op_cases()) {
    // Language models are not exported, and adapters are merged first.
    if (op_case.vocabulary > 0 || op_case.name.starts_with("lora")) continue;
    const OpGraph built(op_case, DType::f32, false);
    for (const Op& op : built.forward.ops) EXPECT_TRUE(onnx_table().contains(op.name())) << op.name();
  }
}

#ifdef GPUTRAIN_HAS_CUDA
TEST(CudaBuild, EveryOpHasACudaKernel) {
  for (const OpCase& op_case : op_cases()) {
    for (const bool fuses : {true, false}) {
      OpGraph built(fuses ? op_case.prepared(0) : op_case, DType::bf16);
      const Program fused = fuse(built.graph, {fuses, 132}).programs.front();
      for (const Op& op : fused) {
        const bool goes_to_a_library = op.is<Conv, ConvInputGrad, ConvWeightGrad, Linear, FusedLinear,
                                             LinearInputGrad, LinearWeightGrad, Attention, AttentionGrad>();
        EXPECT_TRUE(goes_to_a_library || cuda::kernel_table().contains(op.name())) << op.name();
      }
    }
  }
}
#endif

}  // namespace
}  // namespace gputrain::nn
