// The Device for a GPU: opens it by UUID, connects it to the other ranks with NCCL, and enforces its memory
// limit.
#include <cublasLt.h>
#include <cudnn.h>
#include <fmt/format.h>
#include <nccl.h>

#include <algorithm>

#include "nn/cuda/cuda_backend.hpp"
#include "nn/cuda/emulated_link.hpp"
#include "nn/cuda/handles.hpp"
#include "runtime/base/memory.hpp"
#include "runtime/base/meter.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/ticker.hpp"
#include "runtime/devices/assign.hpp"
#include "runtime/devices/cuda_driver.hpp"
#include "runtime/devices/nvml.hpp"
#include "runtime/worker/device.hpp"
#include "runtime/worker/tuning_file.hpp"

namespace gputrain {
namespace {

// Identifies the GPU model and the library versions for which tuning results are valid.
std::string tuning_scope(int ordinal) {
  cudaDeviceProp properties{};
  nn::cuda::check(cudaGetDeviceProperties(&properties, ordinal), "to describe the device");
  return fmt::format("{} x{} cudnn {} cublas {}", static_cast<const char*>(properties.name),
                     properties.multiProcessorCount, cudnnGetVersion(), cublasLtGetVersion());
}

// Samples a GPU through NVML on a background thread, so that the run's diagnosis can name throttling or
// sharing.
class GpuMonitor {
 public:
  GpuMonitor(const Nvml& nvml, std::string uuid) : nvml_(nvml), uuid_(std::move(uuid)) {
    constexpr double interval_s = 0.3;
    ticker_.emplace(interval_s, [this] { sample(); });
  }

  // Stops sampling and returns the statistics, or nothing if no sample was taken.
  std::optional<GpuConditions> stop() {
    ticker_.reset();
    if (sample_count_ == 0) return std::nullopt;
    return GpuConditions{sums_.mean_processes / sample_count_, sums_.part_slowed_by_heat / sample_count_,
                         sums_.part_slowed_by_power / sample_count_, sums_.mean_clock_mhz / sample_count_,
                         sums_.pcie};
  }

 private:
  void sample() {
    const std::optional<Gpu> gpu = nvml_.find(uuid_);
    if (!gpu) return;
    const Throttling throttling = nvml_.throttling(uuid_).value_or(Throttling{});
    ++sample_count_;
    const auto active = gpu->processes.size() > 1 ? nvml_.active_processes(uuid_) : std::nullopt;
    for (const GpuProcess& process : gpu->processes) {
      if (!process.graphics && (!active || active->contains(process.pid))) ++sums_.mean_processes;
    }
    sums_.part_slowed_by_heat += throttling.heat ? 1 : 0;
    sums_.part_slowed_by_power += throttling.power ? 1 : 0;
    sums_.mean_clock_mhz += throttling.clock_mhz;
    sums_.pcie = {std::max(sums_.pcie.generation, gpu->pcie.generation),
                  std::max(sums_.pcie.width, gpu->pcie.width)};
  }

  const Nvml& nvml_;
  std::string uuid_;
  int sample_count_ = 0;
  GpuConditions sums_;  // Sums over the samples, except for `pcie`, which is a maximum.
  std::optional<Ticker> ticker_;
};

class GpuDevice : public Device {
 public:
  GpuDevice(const WorkerJob& job, const Settings& settings, const Group& group, WorkerStatus& status)
      : gpu_(*job.gpu),
        is_streamed_(job.data.layout.mode == nn::DataMode::streamed),
        tunes_(job.tunes),
        settings_(settings),
        status_(status),
        allocate_offloaded_(offload_allocator(group, job.threads, status.progress)) {
    const CudaDriver driver;
    const int ordinal = driver.open(gpu_.uuid);
    nn::cuda::check(cudaSetDevice(ordinal), "to start");
    driver.check_current_gpu(gpu_.uuid);
    status.log(fmt::format("rank {} opened {}\n", job.rank, gpu_.uuid));

    tuning_.emplace(xdg_folder("XDG_CACHE_HOME", ".cache"), tuning_scope(ordinal));
    if (job.emulation)
      collective_ = std::make_unique<EmulatedCollective>(*job.emulation, nn::cuda::launch_emulated_exchange);
    const bool exchanges = job.purpose == WorkerJob::train || job.purpose == WorkerJob::time_scaling ||
                           job.purpose == WorkerJob::time_hardware;
    if (group.size() == 1 || !exchanges) return;
    status.begin(Heartbeat::init_nccl);
    collective_ = make_nccl_collective(group, [&] { status.begin(Heartbeat::first_collective); });
    status.collective = collective_.get();
  }

  ~GpuDevice() override { status_.collective = nullptr; }

  std::unique_ptr<nn::Backend> make_backend(const nn::Graph& graph, bool tf32) override {
    nn::CudaOptions options{.tf32 = tf32,
                            .deterministic = settings_.train.deterministic,
                            .tunes = tunes_,
                            .sleeps_in_waits = is_streamed_,
                            .collective = collective_.get(),
                            .tuning_cache = &*tuning_,
                            .allocate_offloaded = allocate_offloaded_,
                            .available_host_memory = [] { return available_memory(); },
                            .on_allocation = [this] { peak_mib(); },
                            .on_progress = [this] { ++status_.progress; }};
    options.on_note = status_.note;
    options.on_timing = [meter = std::make_shared<Meter>("timing kernels, which later runs will skip", 0)] {
      meter->add(1);
    };
    if (gpu_.memory_limit_mib) options.memory_limit = tensor_limit_bytes();
    return make_cuda_backend(graph, options);
  }

  bool is_asynchronous() const override { return true; }

  std::optional<std::int64_t> peak_mib() override { return peak_mib_ = std::max(peak_mib_, used_mib()); }

  void start_watching() override { monitor_.emplace(nvml_, gpu_.uuid); }
  std::optional<GpuConditions> stop_watching() override { return monitor_->stop(); }

  std::string describe_room(const nn::OutOfMemory& error) const override {
    const std::string available = human_bytes(error.available);
    const bool is_limited = gpu_.memory_limit_mib && error.available == tensor_limit_bytes();
    return is_limited ? fmt::format("devices.memory_limit leaves {} beside {} MiB for CUDA itself", available,
                                    rank_overhead_mib)
                      : "the GPU has room for " + available;
  }

  // A measured rate differs from run to run, and the buckets decide the order in which NCCL adds.
  double link_gb_per_s() const override {
    return collective_ && !settings_.train.deterministic ? collective_->gb_per_s() : nn::Link::usual_gb_per_s;
  }

 private:
  std::size_t tensor_limit_bytes() const {
    return static_cast<std::size_t>(*gpu_.memory_limit_mib - rank_overhead_mib) << 20;
  }

  // Returns the memory that this run uses on the GPU. In a container NVML reports the host's process ids, so
  // this process is not found; the drop in free memory since the start is used instead.
  std::optional<std::int64_t> used_mib() const {
    const std::optional<Gpu> now = nvml_.find(gpu_.uuid);
    if (!now) return std::nullopt;
    const auto own = std::ranges::find(now->processes, getpid(), &GpuProcess::pid);
    if (own != now->processes.end() && own->memory_mib > 0)
      return own->memory_mib * settings_.devices.ranks_per_gpu;
    return now->free_mib && gpu_.free_mib_before ? std::optional(*gpu_.free_mib_before - *now->free_mib)
                                                 : std::nullopt;
  }

  const GpuAssignment& gpu_;
  bool is_streamed_, tunes_;
  const Settings& settings_;
  WorkerStatus& status_;
  nn::OffloadAllocator allocate_offloaded_;
  Nvml nvml_;
  std::optional<GpuMonitor> monitor_;
  std::optional<TuningFile> tuning_;
  std::unique_ptr<nn::Collective> collective_;
  std::optional<std::int64_t> peak_mib_;
};

}  // namespace

std::unique_ptr<Device> open_gpu(const WorkerJob& job, const Settings& settings, const Group& group,
                                 WorkerStatus& status) {
  return std::make_unique<GpuDevice>(job, settings, group, status);
}

std::string gpu_library_versions() {
  const auto format_version = [](std::size_t version) {
    return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  };
  int nccl = 0;
  ncclGetVersion(&nccl);
  return fmt::format("CUDA {}.{}, cuBLAS {}, cuDNN {}, NCCL {}", CUDART_VERSION / 1000,
                     CUDART_VERSION % 1000 / 10, format_version(cublasLtGetVersion()),
                     format_version(cudnnGetVersion()), format_version(nccl));
}

}  // namespace gputrain
