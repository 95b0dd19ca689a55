// Implements the gradient all-reduce of GPU ranks with NCCL.
#include "runtime/comm/nccl_collective.hpp"

#include <fmt/format.h>
#include <nccl.h>

#include <algorithm>

#include "nn/cuda/handles.hpp"

namespace gputrain {
namespace {

void check(ncclResult_t status, const char* action) {
  if (status == ncclSuccess) return;
  const std::string message =
      fmt::format("NCCL failed {}: {}\n{}\nrun with NCCL_DEBUG=WARN for details in the rank's log", action,
                  ncclGetErrorString(status), ncclGetLastError(nullptr));
  if (status == ncclRemoteError) throw PeerLost(message);
  throw TransientError(message);
}

class NcclCollective : public nn::Collective {
 public:
  explicit NcclCollective(const Group& group) {
    ncclUniqueId id{};
    if (group.rank() == 0) check(ncclGetUniqueId(&id), "to start");
    group.broadcast_value(id);
    check(ncclCommInitRank(&communicator_, group.size(), id, group.rank()), "to join the ranks");
    warm_up(group.size());
  }

  // Unlike ncclCommDestroy, ncclCommAbort does not wait for peers, which may have died. CUDA graphs that
  // captured the communicator must be destroyed first.
  ~NcclCollective() override { ncclCommAbort(communicator_); }

  void sum(float* values, std::size_t count, void* stream) final {
    check(ncclAllReduce(values, values, count, ncclFloat, ncclSum, communicator_,
                        static_cast<cudaStream_t>(stream)),
          "to sum");
  }

  // NCCL chooses an algorithm by the size, and connects each at its first use. Its choice no longer changes
  // above some tens of megabytes.
  void rehearse(std::size_t count) override {
    count = std::min<std::size_t>(count, 1 << 25);
    const nn::cuda::Stream stream = nn::cuda::make_stream();
    const nn::cuda::DeviceMemory memory = allocate(count * sizeof(float));
    sum(reinterpret_cast<float*>(memory.get()), count, stream.get());
    nn::cuda::check(cudaStreamSynchronize(stream.get()), "in a trial all-reduce");
  }

  void check_for_failure() const override {
    ncclResult_t status = ncclSuccess;
    if (ncclCommGetAsyncError(communicator_, &status) == ncclSuccess && status != ncclInProgress)
      check(status, "on a link between the ranks");
  }

 private:
  static nn::cuda::DeviceMemory allocate(std::size_t bytes) {
    nn::cuda::DeviceMemory memory = nn::cuda::try_allocate(bytes);
    if (!memory) throw RunError("the GPU has no free memory\n`gputrain devices` shows who is using it");
    return memory;
  }

  // Runs one all-reduce and checks its sum.
  void warm_up(int ranks) {
    std::vector<float> values(1 << 16, 1);
    const std::size_t bytes = values.size() * sizeof(float);
    const nn::cuda::Stream stream = nn::cuda::make_stream();
    const nn::cuda::DeviceMemory memory = allocate(bytes);
    nn::cuda::check(cudaMemcpyAsync(memory.get(), values.data(), bytes, cudaMemcpyDefault, stream.get()),
                    "to copy memory");
    sum(reinterpret_cast<float*>(memory.get()), values.size(), stream.get());
    nn::cuda::check(cudaMemcpyAsync(values.data(), memory.get(), bytes, cudaMemcpyDefault, stream.get()),
                    "to copy memory");
    nn::cuda::check(cudaStreamSynchronize(stream.get()), "in the first all-reduce");
    if (std::ranges::count(values, static_cast<float>(ranks)) != std::ssize(values)) {
      throw RunError(
          "a trial all-reduce gave a wrong sum\npeer-to-peer transfers may be broken; try "
          "NCCL_P2P_DISABLE=1");
    }
  }

  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<nn::Collective> make_nccl_collective(const Group& group) {
  return std::make_unique<NcclCollective>(group);
}

}  // namespace gputrain
