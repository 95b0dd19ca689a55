#include "nn/objectives/sample_loss.hpp"

#include "nn/cpu/kernel.hpp"

namespace gputrain::nn {

Objective objective_of(const std::string& name, TargetKind targets, const SampleLoss& sample_loss) {
  const auto append_ops = [sample_loss](Loss loss, int batch_size, Graph& graph, Program& ops) {
    const Shape& shape = loss.output.shape;
    Tensor output = loss.output;
    if (output.type != DType::f32)
      ops.emplace_back(Convert{loss.output, output = graph.add(shape, DType::f32)});
    const Tensor losses = graph.add(vector_shape(shape.n), DType::f32);
    const Tensor gradient = graph.add(shape, DType::f32);
    ops.push_back(sample_loss(output, loss.targets, losses, gradient));
    loss.factor = 1 / static_cast<float>(batch_size);
    ops.emplace_back(ReduceSampleLosses{loss, losses, gradient, graph.add_like(losses)});
  };
  // The host cannot run the loss, so it ranks the samples by the usual one for such targets.
  const Objective& usual = objective_table().at(targets == TargetKind::labels ? "bce" : "mse");
  return {name, targets, {}, usual.loss_of_output, append_ops, /*is_device_only=*/true};
}

const Registration sample_loss_kernel([] {
  cpu::register_kernel(cpu::run_stages<SampleLossStage, ReduceSampleLosses>);
});

}  // namespace gputrain::nn
