#include "nn/cpu/cpu_backend.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "nn/cpu/kernel.hpp"
#include "nn/graph/run_if.hpp"
#include "nn/passes/fetch.hpp"

namespace gputrain::nn {
namespace {

class CpuBackend : public Backend {
 public:
  CpuBackend(const Graph& graph, const CpuOptions& options)
      : programs_(recompute_and_fetch(graph, graph.programs, options.collective)),
        threads_(options.threads),
        on_progress_(options.on_progress) {
    const MemoryLayout persistent = plan_side_by_side(graph.buffers, Lifetime::persistent);
    const MemoryLayout host_visible = plan_side_by_side(graph.buffers, Lifetime::host_visible);
    std::vector<MemoryLayout> arenas;
    std::size_t arena_bytes = 0;
    for (const Program& program : programs_) {
      arenas.push_back(plan_arena(graph.buffers, accesses_of(program)));
      arena_bytes = std::max(arena_bytes, arenas.back().bytes);
    }
    const std::size_t total = persistent.bytes + host_visible.bytes + arena_bytes;
    if (total > physical_memory()) throw OutOfMemory(total, arena_bytes, physical_memory());
    memory_ = cpu::AlignedMemory(total);

    std::byte* base = memory_.data<std::byte>();
    persistent_ = Addresses(graph.buffers.size());
    persistent_.place(graph.buffers, Lifetime::persistent, persistent, base);
    persistent_.place(graph.buffers, Lifetime::host_visible, host_visible, base + persistent.bytes);
    const MemoryLayout offloaded = plan_side_by_side(graph.buffers, Lifetime::offloaded);
    if (offloaded.bytes > 0) offloaded_ = options.allocate_offloaded(offloaded.bytes);
    persistent_.place(graph.buffers, Lifetime::offloaded, offloaded, offloaded_.get());
    for (const MemoryLayout& arena : arenas) {
      contexts_.push_back({persistent_, &threads_, options.collective});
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
      if (op.is<Pause>()) return;
      execute(op);
    }
  }

  void catch_up() override {}
  void finish() override {}
  void write(const Tensor& tensor, const void* bytes) override {
    std::memcpy(persistent_.data<void>(tensor), bytes, tensor.bytes());
  }
  void read(const Tensor& tensor, void* bytes) override {
    std::memcpy(bytes, persistent_.data<void>(tensor), tensor.bytes());
  }
  void* address(const Tensor& tensor) const override { return persistent_.data<void>(tensor); }
  void start_uploads(std::span<const Upload> uploads) override {
    for (const Upload& upload : uploads) write(upload.to, upload.from);
  }

 private:
  void execute(const Op& op) {
    const cpu::Context& context = contexts_[running_];
    if (const auto* branch = op.get_if<RunIf>()) {
      if (*context.data<int>(branch->condition) == 0) return;
      for (const Op& inner : branch->body) execute(inner);
      return;
    }
    cpu::kernel_table().at(op.name())(op, context);
    on_progress_();
  }

  std::vector<Program> programs_;
  cpu::Threads threads_;
  std::function<void()> on_progress_;
  cpu::AlignedMemory memory_;
  std::shared_ptr<std::byte> offloaded_;
  Addresses persistent_;                // Includes the host-visible and offloaded buffers.
  std::vector<cpu::Context> contexts_;  // One for each program.
  int running_ = 0;
  std::size_t next_op_ = 0;
};

}  // namespace

std::size_t physical_memory() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

std::unique_ptr<Backend> make_cpu_backend(const Graph& graph, const CpuOptions& options) {
#ifdef GPUTRAIN_AVX2
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    throw std::runtime_error(
        "this build's CPU kernels need AVX2, which this processor lacks\nbuild with -DGPUTRAIN_AVX2=OFF");
  }
#endif
  return std::make_unique<CpuBackend>(graph, options);
}

}  // namespace gputrain::nn
