#include "nn/step/chunked_head.hpp"

#include <algorithm>
#include <bit>

#include "nn/graph/layer_ops.hpp"
#include "nn/graph/learned_ops.hpp"
#include "nn/graph/run_if.hpp"
#include "nn/graph/token_row_ops.hpp"
#include "nn/passes/differentiate.hpp"
#include "nn/passes/pad_channels.hpp"

namespace gputrain::nn {
namespace {

// Each chunk reads the whole weight and adds to its whole gradient, so much smaller ones would save no time.
ChunkSizes choose_chunks(int positions, int vocabulary) {
  constexpr unsigned max_logits = 1U << 30;
  constexpr int min_rows = 256;
  constexpr int max_halvings = 3;
  const int repeats = ceil_div(positions, static_cast<int>(std::bit_floor(max_logits / vocabulary)));
  const int rows = ceil_div(positions, repeats);
  int halvings = 0;
  while (halvings < max_halvings && rows >> (halvings + 1) >= min_rows) ++halvings;
  return {round_up(rows, 8 << halvings), repeats, halvings};
}

// Returns the head's ops for another input.
Forward head_on(Graph& graph, const Program& head, const Tensor& x) {
  Forward forward;
  Tensor earlier_output;
  for (const Op& op : head) {
    if (const auto* linear = op.get_if<Linear>()) {
      earlier_output = forward.output;
      forward.output = graph.add(x.shape.with_channels(linear->y.shape.c), x.type);
      forward.ops.emplace_back(Linear{x, linear->weight, linear->bias, forward.output});
    } else {
      forward.ops.emplace_back(SetLogits{earlier_output, forward.output, op.get<SetLogits>().list});
    }
  }
  return forward;
}

}  // namespace

// An adapter that has rows of its own for some tokens computes their logits first, and sets them last.
Program split_off_head(const Graph& graph, Forward& forward) {
  const auto start = forward.ops.end() - (forward.ops.back().is<SetLogits>() ? 3 : 1);
  const auto* linear = start->get_if<Linear>();
  if (linear == nullptr || graph.is_temporary(linear->weight) ||
      linear->x.shape.with_channels(forward.output.shape.c) != forward.output.shape)
    return {};
  forward.output = linear->x;
  Program head(start, forward.ops.end());
  forward.ops.erase(start, forward.ops.end());
  return head;
}

ChunkedHead chunk_head(Graph& graph, const ParameterStore& store, const Program& head, const Loss& loss,
                       const ChunkOptions& options) {
  const int vocabulary = head.back().access().writes.front().shape.c;
  const ChunkSizes sizes = choose_chunks(static_cast<int>(loss.targets.size()), vocabulary);
  const FindLearned find{loss.targets, loss.row_mask, graph.add_like(loss.targets),
                         graph.add({sizes.count(), 1, 1, 2}, DType::i32), sizes};
  ChunkedHead result{{find, Clear{loss.totals}}};
  const Tensor dinput = options.needs_input_gradient ? loss.doutput : Tensor{};
  if (dinput) result.ops.emplace_back(Clear{dinput});
  for (int chunk = 0; chunk < sizes.count(); ++chunk) {
    const Shape rows{1, 1, sizes.size_of(chunk), 1};
    const GatherLearned gather{find.learned,
                               find.span_of(chunk),
                               loss.output,
                               loss.targets,
                               graph.add(rows.with_channels(loss.output.shape.c), loss.output.type),
                               graph.add(rows, DType::i32),
                               graph.add({}, DType::f32)};
    Forward forward = head_on(graph, head, gather.chunk);
    if (options.pads) pad_channels(graph, store.parameters, forward, min_size_to_pad, true);

    Loss own = loss;
    own.output = forward.output;
    own.targets = gather.chunk_labels;
    own.row_mask = gather.chunk_mask;
    own.totals = graph.add_like(loss.totals);
    own.doutput = loss.doutput ? forward.output : Tensor{};  // The gradient takes the logits' place.
    own.padding = forward.output.shape.c - vocabulary;
    Program body{gather};
    append(body, forward.ops);
    append(body, {own, Add{loss.totals, own.totals, loss.totals}});
    if (loss.doutput) {
      const Backward backward(graph, store.parameters, forward.ops, forward.output, forward.output,
                              dinput ? gather.chunk : Tensor{}, store.all_gradients());
      append(body, backward.ops());
      if (dinput) body.emplace_back(ScatterLearned{find.learned, gather.span, backward.dinput(), dinput});
    }
    result.ops.emplace_back(RunIf{gather.span.slice(1, {}), body});
    if (chunk == 0)
      std::ranges::copy_if(result.ops.back().access().writes, std::back_inserter(result.gradients),
                           [&](const Tensor& written) {
                             return written.buffer == store.gradients.buffer || graph.is_paged(written);
                           });
  }
  return result;
}

}  // namespace gputrain::nn
