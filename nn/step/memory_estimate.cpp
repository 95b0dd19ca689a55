#include "nn/step/memory_estimate.hpp"

#include <algorithm>
#include <bit>

#include "nn/graph/attention_ops.hpp"
#include "nn/passes/fetch.hpp"
#include "nn/passes/fuse.hpp"
#include "nn/passes/ordering.hpp"
#include "nn/step/step_graph.hpp"

namespace gputrain::nn {
namespace {

// cuDNN sums the queries' gradient in f32, and has a gradient of the keys and values for each query head. In
// a ragged batch, all three have the strides of qkv and room for f32. Its deterministic algorithm takes a
// length x length table for each head.
std::size_t attention_workspace(const Attention& op, const Recipe& recipe) {
  constexpr std::size_t largest_used = std::size_t{10} << 30;
  const int group = op.spec.group_size();
  if (op.suits_hopper_grad(recipe.gpu_generation, recipe.is_deterministic)) return 0;
  if (op.positions && !op.suits_ragged_batch(recipe.gpu_generation, recipe.is_deterministic)) return 0;
  if (op.positions)
    return std::min(largest_used, sizeof(float) * op.qkv.size() * (group > 1 ? 1 + 2 * group : 1));
  const std::size_t tables = recipe.is_deterministic ? 2UL * op.log_sums.size() * op.spec.length : 0;
  return std::min(largest_used, op.y.size() * (group > 1 ? 8 : 4) + tables);
}

void add_gpu_arena(Graph& graph, const Program& ops, const Recipe& recipe, MemoryEstimate& estimate) {
  std::vector<Access> accesses = accesses_of(ops);
  std::size_t largest = 0;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const auto* grad = ops[i].get_if<AttentionGrad>();
    if (grad == nullptr || grad->dy.type == DType::f32) continue;
    accesses[i].writes.push_back(add_workspace(graph, attention_workspace(grad->forward, recipe)));
    largest = std::max(largest, attention_workspace(grad->forward, recipe));
  }
  const std::size_t bytes = plan_arena_for_overlap(graph.buffers, ops, accesses).bytes;
  // The tuner gives products only as much workspace as there is room for. This is enough for fast ones.
  const std::size_t of_products = std::min<std::size_t>(bytes / 8, 128 << 20);
  estimate.activations = std::max(estimate.activations, bytes + of_products);
  estimate.workspaces = std::max(estimate.workspaces, largest + of_products);
}

}  // namespace

MemoryEstimate estimate_memory(const Recipe& recipe) {
  Graph graph = build_step_graph(recipe).graph;
  // The number of multiprocessors changes only the size of some partial sums.
  if (recipe.is_for_gpu) graph.programs = fuse(graph, {.multiprocessors = 128}).programs;
  const auto bytes_of = [&](Lifetime lifetime) { return plan_side_by_side(graph.buffers, lifetime).bytes; };
  MemoryEstimate estimate{.persistent = bytes_of(Lifetime::persistent),
                          .pinned = bytes_of(Lifetime::host_visible),
                          .offloaded = bytes_of(Lifetime::offloaded)};
  for (const Program& program : recompute_and_fetch(graph, graph.programs)) {
    if (recipe.is_for_gpu)
      add_gpu_arena(graph, program, recipe, estimate);
    else
      estimate.activations =
          std::max(estimate.activations, plan_arena(graph.buffers, accesses_of(program)).bytes);
  }
  return estimate;
}

std::optional<int> fewest_passes(Recipe recipe, std::size_t available) {
  const MemoryEstimate stated = estimate_memory(recipe);
  if (stated.total() <= available) return recipe.passes;
  if (stated.persistent > available) return std::nullopt;
  std::optional<int> fewest;
  int least = recipe.passes + 1;
  int most = recipe.ranks.count() > 1 ? std::ranges::min(recipe.ranks.batches) : recipe.batch_slice.size();
  while (least <= most) {
    recipe.passes = (least + most) / 2;
    try {
      if (estimate_memory(recipe).total() > available) {
        least = recipe.passes + 1;
        continue;
      }
      fewest = recipe.passes;
    } catch (const ModelError&) {
      // So many passes leave a batch norm too few samples.
    }
    most = recipe.passes - 1;
  }
  return fewest;
}

int rows_to_infer(Recipe recipe, std::size_t available, std::optional<int> wanted) {
  const DataLayout& data = recipe.data;
  const std::int64_t input_bytes = data.input.size() * static_cast<std::int64_t>(size_of(data.input_type));
  const std::int64_t tokens = recipe.is_for_gpu ? 16384 : 2048;
  const std::int64_t by_size = recipe.is_for_gpu
                                   ? std::min((64 << 20) / input_bytes, (16 << 20) / data.output.size())
                                   : (4 << 20) / std::max(data.input.size(), data.output.size());
  // Only a host program gets the logits of tokens.
  const bool keeps_logits = !data.has_tokens() || data.mode == DataMode::hosted;
  const auto most = std::clamp<std::int64_t>(keeps_logits ? by_size : tokens / data.input.w, 1,
                                             recipe.is_for_gpu ? 4096 : 1024);
  constexpr std::size_t most_activations = std::size_t{4} << 30;
  int rows = wanted.value_or(static_cast<int>(std::bit_floor<std::uint64_t>(most)));
  for (; rows > 1; rows /= 2) {
    recipe.batch_size = rows;
    recipe.batch_slice = {0, rows};
    const MemoryEstimate needed = estimate_memory(recipe);
    if (needed.total() <= available / 10 * 9 && (wanted || needed.activations <= most_activations)) break;
  }
  return rows;
}

}  // namespace gputrain::nn
