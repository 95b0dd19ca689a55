#include "nn/cpu/cpu_backend.hpp"

#include <unistd.h>

#include <cstring>

#include "nn/cpu/kernels.hpp"

namespace gputrain::nn {
namespace {

// Eigen sums in another order when the alignment differs, so it must be the same in every run.
struct alignas(buffer_alignment) Block {
  std::byte bytes[buffer_alignment];
};

std::size_t physical_memory() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

class CpuBackend : public Backend {
 public:
  CpuBackend(const Graph& graph, const CpuOptions& options)
      : programs_(graph.programs), threads_(options.threads), on_progress_(options.on_progress) {
    const Layout persistent = plan_side_by_side(graph.buffers, Lifetime::persistent);
    const Layout host_visible = plan_side_by_side(graph.buffers, Lifetime::host_visible);
    std::vector<Layout> arenas;
    std::size_t arena_bytes = 0;
    for (const Program& program : programs_) {
      arenas.push_back(plan_arena(graph.buffers, accesses_of(program)));
      arena_bytes = std::max(arena_bytes, arenas.back().bytes);
    }
    const std::size_t total = persistent.bytes + host_visible.bytes + arena_bytes;
    if (total > physical_memory()) throw OutOfMemory(total, arena_bytes, physical_memory());
    memory_.resize(total / sizeof(Block) + 1);

    std::byte* base = memory_.front().bytes;
    fixed_ = Addresses(graph.buffers.size());
    fixed_.place(graph.buffers, Lifetime::persistent, persistent, base);
    fixed_.place(graph.buffers, Lifetime::host_visible, host_visible, base + persistent.bytes);
    for (const Layout& arena : arenas) {
      contexts_.push_back({fixed_, &threads_, options.collective});
      contexts_.back().place(graph.buffers, Lifetime::temporary, arena,
                             base + persistent.bytes + host_visible.bytes);
    }
  }

  void run(int program) override {
    running_ = program;
    next_op_ = 0;
    resume();
  }

  void resume() override {
    for (const Program& ops = programs_[running_]; next_op_ < ops.size();) {
      const Op& op = ops[next_op_++];
      std::visit([&](const auto& alternative) { cpu::run(alternative, contexts_[running_]); }, op);
      on_progress_();
      if (std::holds_alternative<Pause>(op)) return;
    }
  }

  void catch_up() override {}
  void finish() override {}
  void write(const Tensor& tensor, const void* bytes) override {
    std::memcpy(fixed_.of<void>(tensor), bytes, tensor.bytes());
  }
  void read(const Tensor& tensor, void* bytes) override {
    std::memcpy(bytes, fixed_.of<void>(tensor), tensor.bytes());
  }
  void* address(const Tensor& tensor) const override { return fixed_.of<void>(tensor); }
  void start_copy(const Tensor& host_visible, const Tensor& to) override { write(to, address(host_visible)); }

 private:
  std::vector<Program> programs_;
  cpu::Threads threads_;
  std::function<void()> on_progress_;
  std::vector<Block> memory_;
  Addresses fixed_;
  std::vector<cpu::Context> contexts_;
  int running_ = 0;
  std::size_t next_op_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const Graph& graph, const CpuOptions& options) {
#ifdef GPUTRAIN_CPU_KERNELS_NEED_AVX2
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    throw std::runtime_error(
        "this build's CPU kernels need AVX2, which this processor lacks\nbuild with -DGPUTRAIN_AVX2=OFF");
  }
#endif
  return std::make_unique<CpuBackend>(graph, options);
}

}  // namespace gputrain::nn
