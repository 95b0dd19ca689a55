#include "nn/cuda/cuda_backend.hpp"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "nn/cuda/capture.hpp"
#include "nn/cuda/fuse.hpp"
#include "nn/cuda/lower.hpp"
#include "nn/cuda/ordering.hpp"

namespace gputrain::nn::cuda {
namespace {

// The libraries load their kernels, and the driver its graphs, into memory that we must leave them.
constexpr std::size_t library_reserve = std::size_t{256} << 20;
constexpr std::size_t largest_workspace = std::size_t{512} << 20;

// Nsight shows a range that was open during capture over the graph's kernels, in every replay.
struct ProfilerRange {
  explicit ProfilerRange(const char* name) { nvtxRangePushA(name); }
  ProfilerRange(const ProfilerRange&) = delete;
  ~ProfilerRange() { nvtxRangePop(); }
};

struct CompiledProgram {
  FusedProgram ops;
  std::vector<Task> tasks;
  std::vector<Access> accesses;
  Layout arena;
  std::vector<Executable> parts;  // between its pauses
};

class CudaBackend : public Backend {
 public:
  CudaBackend(Graph graph, CudaOptions options) : graph_(std::move(graph)), options_(std::move(options)) {
    const FusionOptions fusion{options_.fuse, device_attribute(cudaDevAttrMultiProcessorCount)};
    for (const Program& program : graph_.programs) {
      programs_.push_back({fuse(graph_, program, fusion)});
      programs_.back().accesses = accesses_of(programs_.back().ops);
    }
    plan_memory();  // without workspaces, to refuse at once what cannot fit
    choose_kernels();
    plan_memory();
    allocate();
    for (CompiledProgram& program : programs_) record(program);
  }

  ~CudaBackend() override { cudaStreamSynchronize(stream_.get()); }

  void run(int program) override {
    running_ = program;
    next_part_ = 0;
    resume();
  }

  void resume() override {
    const ProfilerRange range("replay");
    check(cudaGraphLaunch(programs_[running_].parts.at(next_part_++).get(), stream_.get()),
          "to launch a step");
  }

  void catch_up() override {
    std::swap(newer_mark_, older_mark_);
    check(cudaEventRecord(newer_mark_.get(), stream_.get()), "to record an event");
    check(cudaEventSynchronize(older_mark_.get()), "in a step");
    options_.on_progress();
  }

  void finish() override {
    check(cudaStreamSynchronize(stream_.get()), "in a step");
    options_.on_progress();
  }

  void write(const Tensor& tensor, const void* bytes) override {
    copy(fixed_.of<void>(tensor), bytes, tensor.bytes());
  }
  void read(const Tensor& tensor, void* bytes) override {
    copy(bytes, fixed_.of<void>(tensor), tensor.bytes());
  }
  void* address(const Tensor& tensor) const override { return fixed_.of<void>(tensor); }
  void start_copy(const Tensor& host_visible, const Tensor& to) override {
    check(cudaMemcpyAsync(fixed_.of<void>(to), address(host_visible), to.bytes(), cudaMemcpyDefault,
                          stream_.get()),
          "to copy a batch");
  }

 private:
  std::size_t needed() const { return persistent_.bytes + arena_bytes_; }

  std::size_t available() const {
    const std::size_t free = free_device_memory();
    return std::min(free - std::min(free, library_reserve), options_.memory_limit);
  }

  void plan_memory() {
    persistent_ = plan_side_by_side(graph_.buffers, Lifetime::persistent);
    arena_bytes_ = 0;
    for (CompiledProgram& program : programs_) {
      program.arena = plan_arena_for_overlap(graph_.buffers, program.ops, program.accesses);
      arena_bytes_ = std::max(arena_bytes_, program.arena.bytes);
    }
    if (needed() > available()) throw OutOfMemory(needed(), arena_bytes_, available());
  }

  void choose_kernels() {
    const ProfilerRange range("tune");
    // Several workspaces can be live at once. A power of two keeps the tuning cache's keys few.
    const std::size_t workspace =
        std::min(largest_workspace, std::bit_floor((available() - std::min(available(), needed())) / 4));
    Tuner tuner(options_, stream_.get(), available(), workspace);
    for (CompiledProgram& program : programs_) {
      program.tasks = lower(graph_, program.ops, options_, libraries_, tuner);
      program.accesses.resize(program.tasks.size());
      std::ranges::transform(program.tasks, program.accesses.begin(), &Task::access);
    }
  }

  void allocate() {
    memory_ = try_allocate(needed());
    if (!memory_) throw OutOfMemory(needed(), arena_bytes_, available());
    check(cudaMemsetAsync(memory_.get(), 0, persistent_.bytes, stream_.get()), "to clear memory");
    const Layout host_visible = plan_side_by_side(graph_.buffers, Lifetime::host_visible);
    pinned_ = allocate_pinned(host_visible.bytes + 1);
    std::memset(pinned_.get(), 0, host_visible.bytes);
    fixed_ = Addresses(graph_.buffers.size());
    fixed_.place(graph_.buffers, Lifetime::persistent, persistent_, memory_.get());
    fixed_.place(graph_.buffers, Lifetime::host_visible, host_visible, pinned_.get());
    options_.on_allocation();
  }

  void record(CompiledProgram& program) {
    Context context{fixed_, stream_.get()};
    context.place(graph_.buffers, Lifetime::temporary, program.arena, memory_.get() + persistent_.bytes);
    const auto dependencies = find_dependencies(graph_.buffers, program.arena, program.ops, program.accesses);
    std::vector<Launch> launches;
    int first = 0;  // of this part, which follows all of the one before
    for (int i = 0; i < std::ssize(program.tasks); ++i) {
      if (std::holds_alternative<Pause>(program.ops[i])) {
        program.parts.push_back(capture(stream_.get(), std::exchange(launches, {})));
        first = i + 1;
        continue;
      }
      std::vector<int> after;
      for (const int earlier : dependencies[i]) {
        if (earlier >= first) after.push_back(earlier - first);
      }
      const auto enqueue = [&, i] {
        const ProfilerRange range(phase_of(program.ops, i));
        program.tasks[i].enqueue(context);
        options_.on_progress();
      };
      launches.push_back({enqueue, after, is_background(program.ops[i])});
    }
    program.parts.push_back(capture(stream_.get(), launches));
  }

  void copy(void* to, const void* from, std::size_t bytes) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "to copy memory");
    finish();
  }

  Graph graph_;
  CudaOptions options_;
  Stream stream_ = make_stream();
  Event older_mark_ = make_event(cudaEventDisableTiming);
  Event newer_mark_ = make_event(cudaEventDisableTiming);
  Libraries libraries_;
  Layout persistent_;
  std::size_t arena_bytes_ = 0;
  DeviceMemory memory_;
  PinnedMemory pinned_;
  Addresses fixed_;
  std::vector<CompiledProgram> programs_;
  int running_ = 0;
  std::size_t next_part_ = 0;
};

}  // namespace
}  // namespace gputrain::nn::cuda

namespace gputrain::nn {

std::unique_ptr<Backend> make_cuda_backend(const Graph& graph, const CudaOptions& options) {
  return std::make_unique<cuda::CudaBackend>(graph, options);
}

}  // namespace gputrain::nn
