// Launches the stages of the Dice loss and of a plugin's loss.
#include "nn/cuda/common.cuh"
#include "nn/graph/dice.hpp"
#include "nn/graph/sample_loss.hpp"

namespace gputrain::nn::cuda {
namespace {

template <template <class> class Stage, class Body>
void launch_stages(const Body& op, const Context& ctx) {
  dispatch_type(op.loss.output.type, [&]<class T>() {
    Stage<T>::run_all(op, ctx,
                      [&](std::int64_t items, const Stage<T>& stage) { launch_for_each(ctx, items, stage); });
  });
}

const Registration loss_stage_kernels([] {
  register_kernel(launch_stages<DiceStage, AddDice>);
  register_kernel(launch_stages<SampleLossStage, ReduceSampleLosses>);
});

}  // namespace
}  // namespace gputrain::nn::cuda
