// Implements the collectives of GPU ranks with NCCL.

#include <fmt/format.h>
#include <nccl.h>

#include <algorithm>
#include <atomic>

#include "nn/cuda/handles.hpp"
#include "runtime/base/posix.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/comm/group.hpp"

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

ncclDataType_t nccl_type(nn::DType type) {
  using enum nn::DType;
  return type == bf16 ? ncclBfloat16 : type == f16 ? ncclFloat16 : type == f64 ? ncclFloat64 : ncclFloat32;
}

// Two communicators can deadlock unless NCCL starts their kernels in one order. It does so only from version
// 2.26 on, and only if this variable asks for it, which a host program may not have set.
bool has_own_communicator(const nn::ExchangeSpec& spec) {
  static const bool orders_launches = [] {
    int version = 0;
    return ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 26, 0) &&
           number_variable("NCCL_LAUNCH_ORDER_IMPLICIT") == 1;
  }();
  return spec.is_of_batch_norm && orders_launches;
}

class NcclCollective : public nn::Collective {
 public:
  NcclCollective(const Group& group, const std::function<void()>& on_joined)
      : group_(group), rank_(group.rank()), ranks_(group.size()) {
    ncclUniqueId id{};
    if (group.rank() == 0) check(ncclGetUniqueId(&id), "to start");
    group.broadcast_value(id);
    check(ncclCommInitRank(&communicator_, group.size(), id, group.rank()), "to join the ranks");
    on_joined();
    warm_up();
    gb_per_s_ = measure_link();
    group.broadcast_value(gb_per_s_);
  }

  // Unlike ncclCommDestroy, ncclCommAbort does not wait for peers, which may have died. CUDA graphs that
  // captured the communicator must be destroyed first.
  ~NcclCollective() override {
    if (of_batch_norms_ != nullptr) ncclCommAbort(of_batch_norms_);
    ncclCommAbort(communicator_);
  }

  void exchange(const nn::ExchangeSpec& spec, void* values, void* any_stream) final {
    auto* stream = static_cast<cudaStream_t>(any_stream);
    ncclComm_t communicator = has_own_communicator(spec) ? of_batch_norms_.load() : communicator_;
    const ncclDataType_t type = nccl_type(spec.type);
    const std::size_t share = spec.count / ranks_;
    void* own = static_cast<std::byte*>(values) + rank_ * share * size_of(spec.type);
    if (spec.kind == nn::ExchangeKind::all_gather)
      check(ncclAllGather(own, values, share, type, communicator, stream), "to gather");
    else if (spec.kind == nn::ExchangeKind::reduce_scatter)
      check(ncclReduceScatter(values, own, share, type, ncclSum, communicator, stream), "to sum");
    else
      check(ncclAllReduce(values, values, spec.count, type, ncclSum, communicator, stream), "to sum");
  }

  // NCCL chooses an algorithm by the size, and connects each at its first use. Its choice no longer changes
  // above some tens of megabytes.
  void rehearse(const nn::ExchangeSpec& spec) override {
    if (has_own_communicator(spec) && of_batch_norms_ == nullptr) add_communicator_for_batch_norms();
    seconds_for({spec.kind, spec.type, std::min<std::size_t>(spec.count, 1 << 25), spec.is_of_batch_norm});
  }

  void agree_on_largest(std::span<int> numbers) const override { group_.agree_on_largest(numbers); }
  double gb_per_s() const override { return gb_per_s_; }

  void check_for_failure() const override {
    for (ncclComm_t communicator : {communicator_, of_batch_norms_.load()}) {
      ncclResult_t status = ncclSuccess;
      if (communicator != nullptr && ncclCommGetAsyncError(communicator, &status) == ncclSuccess &&
          status != ncclInProgress)
        check(status, "on a link between the ranks");
    }
  }

 private:
  // The new communicator's kernels have one block each, so that they still find room on the GPU while the
  // main communicator's kernels wait for a peer.
  void add_communicator_for_batch_norms() {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.minCTAs = config.maxCTAs = 1;
    ncclComm_t communicator = nullptr;
    check(ncclCommSplit(communicator_, 0, rank_, &communicator, &config), "to join the ranks");
    of_batch_norms_ = communicator;
  }

  double seconds_for(const nn::ExchangeSpec& spec) {
    const nn::cuda::Stream stream = nn::cuda::make_stream();
    const nn::cuda::DeviceMemory memory = allocate(spec.count * size_of(spec.type));
    const Stopwatch elapsed;
    exchange(spec, memory.get(), stream.get());
    nn::cuda::check(cudaStreamSynchronize(stream.get()), "in a trial exchange");
    return elapsed.seconds();
  }

  // The first exchange of a size also connects, and a later one may still wait for a rank that is late.
  double measure_link() {
    const nn::ExchangeSpec spec{.count = 2 << 20};
    const double seconds = std::min({seconds_for(spec), seconds_for(spec), seconds_for(spec)});
    return nn::Link{ranks_, 1}.seconds_per_byte(spec.kind) * static_cast<double>(spec.count * sizeof(float)) /
           seconds;
  }

  static nn::cuda::DeviceMemory allocate(std::size_t bytes) {
    nn::cuda::DeviceMemory memory = nn::cuda::try_allocate(bytes);
    if (!memory) throw RunError("the GPU has no free memory\n`gputrain devices` shows who is using it");
    return memory;
  }

  // Runs one all-reduce and checks its sum.
  void warm_up() {
    std::vector<float> values(1 << 16, 1);
    const std::size_t bytes = values.size() * sizeof(float);
    const nn::cuda::Stream stream = nn::cuda::make_stream();
    const nn::cuda::DeviceMemory memory = allocate(bytes);
    nn::cuda::check(cudaMemcpyAsync(memory.get(), values.data(), bytes, cudaMemcpyDefault, stream.get()),
                    "to copy memory");
    exchange({.count = values.size()}, memory.get(), stream.get());
    nn::cuda::check(cudaMemcpyAsync(values.data(), memory.get(), bytes, cudaMemcpyDefault, stream.get()),
                    "to copy memory");
    nn::cuda::check(cudaStreamSynchronize(stream.get()), "in the first all-reduce");
    if (std::ranges::count(values, static_cast<float>(ranks_)) != std::ssize(values)) {
      throw TransientError(
          "a trial all-reduce gave a wrong sum\npeer-to-peer transfers may be broken; try "
          "NCCL_P2P_DISABLE=1");
    }
  }

  const Group& group_;
  int rank_, ranks_;
  double gb_per_s_ = 0;
  ncclComm_t communicator_ = nullptr;
  std::atomic<ncclComm_t> of_batch_norms_ = nullptr;  // The heartbeat thread reads this too.
};

}  // namespace

std::unique_ptr<nn::Collective> make_nccl_collective(const Group& group,
                                                     const std::function<void()>& on_joined) {
  return std::make_unique<NcclCollective>(group, on_joined);
}

}  // namespace gputrain
