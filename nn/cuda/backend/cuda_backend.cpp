#include "nn/cuda/cuda_backend.hpp"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <utility>

#include "nn/cuda/backend/capture.hpp"
#include "nn/cuda/backend/conditional.hpp"
#include "nn/cuda/backend/lower.hpp"
#include "nn/passes/fetch.hpp"
#include "nn/passes/fuse.hpp"
#include "nn/passes/ordering.hpp"

namespace gputrain::nn::cuda {
namespace {

// This much memory stays free, for the libraries' kernels and the driver's graphs.
constexpr std::size_t library_reserve = std::size_t{256} << 20;
constexpr std::size_t largest_workspace = std::size_t{512} << 20;

// Nsight shows a range that was open during capture over the graph's kernels, in every replay.
struct ProfilerRange {
  explicit ProfilerRange(const char* name) { nvtxRangePushA(name); }
  ProfilerRange(const ProfilerRange&) = delete;
  ~ProfilerRange() { nvtxRangePop(); }
};

Priority priority_of(const Op& op) {
  return op.is<Exchange>()   ? Priority::collective
         : is_background(op) ? Priority::background
                             : Priority::normal;
}

// Sends streamed batches to the GPU on a stream of their own, while the previous step computes.
class Uploader {
 public:
  // Does what Backend::start_uploads says, for the programs on `compute`.
  void start(std::span<const Upload> uploads, const Addresses& addresses, cudaStream_t compute) {
    const auto copy = [&](const void* from, const Tensor& to, cudaStream_t stream) {
      check(cudaMemcpyAsync(addresses.data<void>(to), from, to.bytes(), cudaMemcpyDefault, stream),
            "to copy a batch");
    };
    check(cudaEventSynchronize(staging_filled_.get()), "in a step");
    check(cudaStreamWaitEvent(stream_.get(), staging_emptied_.get()), "to order copies");
    for (const Upload& upload : uploads)
      copy(upload.from, upload.staging.reshaped(upload.to.shape), stream_.get());
    check(cudaEventRecord(staging_filled_.get(), stream_.get()), "to record an event");
    check(cudaStreamWaitEvent(compute, staging_filled_.get()), "to order copies");
    for (const Upload& upload : uploads) copy(addresses.data<void>(upload.staging), upload.to, compute);
    check(cudaEventRecord(staging_emptied_.get(), compute), "to record an event");
  }

 private:
  Stream stream_ = make_stream();
  Event staging_filled_ = make_event(cudaEventDisableTiming | cudaEventBlockingSync);
  Event staging_emptied_ = make_event(cudaEventDisableTiming);
};

struct CompiledProgram {
  Program ops;
  std::vector<LoweredOp> lowered;
  std::vector<Access> accesses;
  MemoryLayout arena;
  std::vector<Executable> parts;  // One CUDA graph for each stretch between pauses.
};

class CudaBackend : public Backend {
 public:
  CudaBackend(Graph graph, CudaOptions options) : graph_(std::move(graph)), options_(std::move(options)) {
    // Grids leave out the multiprocessors that NCCL holds, as it does for much of a step on a slow link. A
    // grid that is sized for the whole GPU would otherwise run in two waves.
    const int held = options_.collective != nullptr ? Link{}.multiprocessors() : 0;
    const FusionOptions fusion{options_.fuse,
                               std::max(1, device_attribute(cudaDevAttrMultiProcessorCount) - held),
                               has_mma_kernels(), options_.fuse && has_conditional_nodes()};
    FusedPrograms fused = fuse(graph_, fusion);
    if (!fused.preparation.empty()) {
      preparation_ = static_cast<int>(fused.programs.size());
      for (const Op& op : fused.preparation) {
        for (const Tensor& read : op.access().reads) prepared_from_.insert(read.buffer);
      }
      fused.programs.push_back(std::move(fused.preparation));
    }
    for (const Program& program : recompute_and_fetch(graph_, fused.programs, options_.collective))
      programs_.push_back({.ops = program, .accesses = accesses_of(program)});
    rehearse_collectives();
    plan_memory();  // This first plan lacks the workspaces, and refuses at once what cannot fit.
    choose_kernels();
    plan_memory();
    allocate();
    for (CompiledProgram& program : programs_) record(program);
  }

  ~CudaBackend() override { cudaStreamSynchronize(stream_.get()); }

  void run(int program) override {
    if (std::exchange(needs_preparation_, false)) run(preparation_);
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
    std::swap(newer_event_, older_event_);
    check(cudaEventRecord(newer_event_.get(), stream_.get()), "to record an event");
    check(cudaEventSynchronize(older_event_.get()), "in a step");
    options_.on_progress();
  }

  void finish() override {
    check(cudaStreamSynchronize(stream_.get()), "in a step");
    options_.on_progress();
  }

  void write(const Tensor& tensor, const void* bytes) override {
    needs_preparation_ |= prepared_from_.contains(tensor.buffer);
    copy(persistent_addresses_.data<void>(tensor), bytes, tensor.bytes());
  }
  void read(const Tensor& tensor, void* bytes) override {
    copy(bytes, persistent_addresses_.data<void>(tensor), tensor.bytes());
  }
  void* address(const Tensor& tensor) const override { return persistent_addresses_.data<void>(tensor); }
  void start_uploads(std::span<const Upload> uploads) override {
    uploader_.start(uploads, persistent_addresses_, stream_.get());
    options_.on_progress();
  }

 private:
  std::size_t needed() const { return persistent_layout_.bytes + arena_bytes_; }

  std::size_t available() const {
    std::size_t free = device_memory().free;
    if (device_attribute(cudaDevAttrIntegrated) != 0) free = std::max(free, options_.available_host_memory());
    return std::min(free - std::min(free, library_reserve), options_.memory_limit);
  }

  // This comes before the memory is planned, so that the plan allows for what the collectives allocate.
  void rehearse_collectives() const {
    std::set<ExchangeSpec> specs;
    for (const CompiledProgram& program : programs_) {
      for (const Op& op : program.ops) {
        if (const auto* exchange = op.get_if<Exchange>()) specs.insert(exchange->spec());
      }
    }
    for (const ExchangeSpec& spec : specs) {
      options_.collective->rehearse(spec);
      options_.on_progress();
    }
  }

  void plan_memory() {
    persistent_layout_ = plan_side_by_side(graph_.buffers, Lifetime::persistent);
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
      program.lowered = lower(graph_, program.ops, options_, libraries_, tuner);
      program.accesses.resize(program.lowered.size());
      std::ranges::transform(program.lowered, program.accesses.begin(), &LoweredOp::access);
    }
  }

  void allocate() {
    memory_ = try_allocate(needed());
    if (!memory_) throw OutOfMemory(needed(), arena_bytes_, available());
    check(cudaMemsetAsync(memory_.get(), 0, persistent_layout_.bytes, stream_.get()), "to clear memory");
    const MemoryLayout host_visible = plan_side_by_side(graph_.buffers, Lifetime::host_visible);
    pinned_ = allocate_pinned(host_visible.bytes + 1);
    std::memset(pinned_.get(), 0, host_visible.bytes);
    persistent_addresses_ = Addresses(graph_.buffers.size());
    persistent_addresses_.place(graph_.buffers, Lifetime::persistent, persistent_layout_, memory_.get());
    persistent_addresses_.place(graph_.buffers, Lifetime::host_visible, host_visible, pinned_.get());
    const MemoryLayout offloaded = plan_side_by_side(graph_.buffers, Lifetime::offloaded);
    if (offloaded.bytes > 0) {
      offloaded_ = options_.allocate_offloaded(offloaded.bytes);
      offloaded_pin_ = pin(offloaded_.get(), offloaded.bytes);
    }
    persistent_addresses_.place(graph_.buffers, Lifetime::offloaded, offloaded, offloaded_.get());
    options_.on_allocation();
  }

  void record(CompiledProgram& program) {
    Context context{persistent_addresses_, stream_.get(), options_.collective};
    context.place(graph_.buffers, Lifetime::temporary, program.arena,
                  memory_.get() + persistent_layout_.bytes);
    const auto dependencies = find_dependencies(graph_.buffers, program.arena, program.ops, program.accesses);
    std::vector<Launch> launches;
    int first = 0;  // The first op of this part. All earlier ops have ended when the part starts.
    for (int i = 0; i < std::ssize(program.lowered); ++i) {
      if (program.ops[i].is<Pause>()) {
        program.parts.push_back(capture(stream_.get(), std::exchange(launches, {}), options_.on_capture));
        first = i + 1;
        continue;
      }
      std::vector<int> after;
      for (const int earlier : dependencies[i]) {
        if (earlier >= first) after.push_back(earlier - first);
      }
      const auto enqueue = [&, i] {
        const ProfilerRange range(phase_name(program.ops, i));
        program.lowered[i].enqueue(context);
        options_.on_progress();
      };
      launches.push_back({enqueue, after, priority_of(program.ops[i])});
    }
    program.parts.push_back(capture(stream_.get(), launches, options_.on_capture));
  }

  void copy(void* to, const void* from, std::size_t bytes) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "to copy memory");
    finish();
  }

  Graph graph_;
  CudaOptions options_;
  Stream stream_ = make_stream();
  unsigned event_flags_ = cudaEventDisableTiming | (options_.sleeps_in_waits ? cudaEventBlockingSync : 0);
  Event older_event_ = make_event(event_flags_);
  Event newer_event_ = make_event(event_flags_);
  Uploader uploader_;
  Libraries libraries_;
  MemoryLayout persistent_layout_;
  std::size_t arena_bytes_ = 0;
  DeviceMemory memory_;
  PinnedMemory pinned_;
  std::shared_ptr<std::byte> offloaded_;
  HostRegistration offloaded_pin_;
  Addresses persistent_addresses_;
  std::vector<CompiledProgram> programs_;
  int preparation_ = 0;          // The index of FusedPrograms::preparation, if that has ops.
  std::set<int> prepared_from_;  // The buffers that it reads.
  bool needs_preparation_ = false;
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
