// Lets the programs in the build's pool/ folder train on the stand-in's GPUs. A worker opens its GPU through
// the driver as usual, and then computes on the CPU.
//
// A file named like the machine's, with .fault-UUID added, holds a kind of fault and the step at which it
// starts:
//   dies      The GPU is lost.
//   hangs     The GPU hangs, for this worker and for whoever opens it later.
//   crashes   Every worker on the GPU fails, although the GPU looks well.
//   corrupts  The sums of one step come out a little wrong on this GPU, and so do its weights.
// While the one with .slow added exists, each op takes longer.
// $STAND_IN_NCCL says what goes wrong when several ranks connect:
//   hangs, errs  The first collective does so, unless NCCL_P2P_DISABLE is 1.
//   strict       They cannot connect while any GPU is lost, as with NCCL 2.28.
#include <unistd.h>

#include "nn/cpu/cpu_backend.hpp"
#include "runtime/devices/cuda_driver.hpp"
#include "runtime/worker/device.hpp"
#include "tests/stand_in/machine.hpp"

namespace gputrain {
namespace {

[[noreturn]] void hang() {
  for (;;) pause();
}

class StandInGpu : public Device, nn::Collective {
 public:
  StandInGpu(const WorkerJob& job, Group& group, WorkerStatus& status)
      : job_(job), uuid_(job.gpu->uuid), group_(group), status_(status) {
    for (const stand_in::Card& card : stand_in::read_machine()) {
      if (card.uuid == uuid_ && card.state == "doomed") std::ofstream(stand_in::state_file(uuid_)) << "lost";
    }
    CudaDriver().open(uuid_);
    if (job.precision != "fp32" && job.precision != "tf32")
      throw InputError("the stand-in computes on the CPU, and so only in fp32\nset train.precision to that");
    std::ifstream(fault_file()) >> fault_ >> fault_step_;
    if (group.size() > 1) connect();
  }

  std::unique_ptr<nn::Backend> make_backend(const nn::Graph& graph, bool /*tf32*/) override {
    return make_cpu_backend(graph, {job_.threads, this, [this] { count_progress(); },
                                    offload_allocator(group_, job_.threads, status_.progress)});
  }
  bool is_asynchronous() const override { return false; }
  std::optional<std::int64_t> peak_mib() override { return std::nullopt; }
  std::string describe_room(const nn::OutOfMemory& /*error*/) const override {
    return "the stand-in has no room";
  }
  double link_gb_per_s() const override { return group_.gb_per_s(); }

  void exchange(const nn::ExchangeSpec& spec, void* values, void* stream) override {
    group_.exchange(spec, values, stream);
    if (fault_ != "corrupts" || status_.step != fault_step_) return;
    fs::remove(fault_file());
    for (float& value : std::span(static_cast<float*>(values), spec.count)) value *= 1.01F;
  }

  void agree_on_largest(std::span<int> numbers) const override { group_.agree_on_largest(numbers); }

 private:
  std::string fault_file() const { return stand_in::variable("STAND_IN_MACHINE") + ".fault-" + uuid_; }
  bool is_due(const char* fault) const { return fault_ == fault && status_.step >= fault_step_; }

  void connect() {
    const std::string fault = stand_in::variable("STAND_IN_NCCL");
    status_.begin(Heartbeat::init_nccl);
    if (fault == "strict" && std::ranges::count(stand_in::read_machine(), "lost", &stand_in::Card::state) > 0)
      throw TransientError("NCCL failed to join the ranks: unhandled system error");
    status_.begin(Heartbeat::first_collective);
    if (stand_in::variable("NCCL_P2P_DISABLE") == "1") return;
    if (fault == "hangs") hang();
    if (fault == "errs")
      throw TransientError("a trial all-reduce gave a wrong sum\npeer-to-peer transfers may be broken");
  }

  void count_progress() {
    if (is_due("dies") || is_due("hangs"))
      std::ofstream(stand_in::state_file(uuid_)) << (fault_ == "dies" ? "lost" : "hung");
    if (is_due("hangs")) hang();
    if (is_due("dies") || is_due("crashes"))
      throw std::runtime_error("CUDA failed: unspecified launch failure");
    if (fs::exists(stand_in::variable("STAND_IN_MACHINE") + ".slow")) usleep(2000);
    ++status_.progress;
  }

  const WorkerJob& job_;
  std::string uuid_, fault_;
  std::int64_t fault_step_ = 0;
  Group& group_;
  WorkerStatus& status_;
};

}  // namespace

// The group carries the gradients here, which a real GPU leaves to NCCL.
std::unique_ptr<Device> open_gpu(const WorkerJob& job, const Settings& /*settings*/, const Group& group,
                                 WorkerStatus& status) {
  return std::make_unique<StandInGpu>(job, const_cast<Group&>(group), status);
}

std::string gpu_library_versions() { return "stand-in"; }

}  // namespace gputrain
