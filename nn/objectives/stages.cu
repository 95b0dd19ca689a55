// The CUDA kernels of the objectives that are written as stages for both back ends.
#include "nn/cuda/primitives/common.cuh"
#include "nn/objectives/dice.hpp"
#include "nn/objectives/sample_loss.hpp"

namespace gputrain::nn::cuda {
namespace {

const Registration stage_kernels([] {
  register_kernel(launch_stages<DiceStage, AddDice>);
  register_kernel(launch_stages<SampleLossStage, ReduceSampleLosses>);
});

}  // namespace
}  // namespace gputrain::nn::cuda
