// The CPU or the one GPU that a Rank or a Predictor computes on. It lives in the process of the host program,
// the program that links libgputrain.
#pragma once

#include <list>

#include "nn/step/hosted_trainer.hpp"
#include "runtime/devices/cuda_driver.hpp"
#include "runtime/devices/local_devices.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {

class HostDevice {
 public:
  // Selects the device that `name` refers to and claims it, without opening it. `usual_precision` is as in
  // choose_precision.
  HostDevice(Config config, const std::string& name, const std::string& usual_precision = "auto");
  ~HostDevice();

  const std::string& precision() const { return precision_; }
  bool is_gpu() const { return job_.gpu.has_value(); }
  const Plan& plan() const { return plan_; }
  const TaskDevices& task() const { return local_.devices; }

  // Lets other gputrain runs treat the GPU as idle.
  void give_up_claim() { local_.release(); }

  // Opens the device. Every rank of the group must call this at the same point, and the group must outlive
  // this object.
  void open(Group& group, const std::vector<int>& batches, int threads);

  // Calls `work` with the GPU's context current on this thread, and converts any exception to a
  // gputrain::Error. The functions below must be called from inside `work`.
  template <class Work>
  auto run(Work work) const {
    const ContextGuard guard(*this);
    try {
      return work();
    } catch (...) {
      rethrow_as_gputrain_error();
    }
  }

  // Builds a trainer on this device. The trainer lives as long as this object.
  nn::HostedTrainer& add_trainer(nn::Recipe recipe, const DataDescription& data);
  void remove_trainers() { trainers_.clear(); }
  // Throws InputError unless the tensor is in the memory that it claims and this device can read it. For a
  // device tensor, it then waits for the tensor's stream.
  void check_and_synchronize(const Tensor& tensor, const std::string& name) const;
  std::vector<std::uint8_t> download(const Tensor& tensor, std::size_t bytes) const;

 private:
  // Makes the device's CUDA context current for a scope, and then restores the host program's context.
  class ContextGuard {
   public:
    explicit ContextGuard(const HostDevice& device);
    ContextGuard(const ContextGuard&) = delete;
    ~ContextGuard();

   private:
    const std::optional<CudaDriver>& driver_;
    void* previous_context_ = nullptr;
  };

  [[noreturn]] void rethrow_as_gputrain_error() const;

  std::optional<CudaDriver> driver_;
  Settings settings_;
  LocalDevices local_;
  Plan plan_;
  std::string precision_;
  WorkerJob job_;
  const Group* group_ = nullptr;
  WorkerStatus status_;
  int ordinal_ = 0;
  void* context_ = nullptr;
  std::unique_ptr<Device> device_;
  std::list<nn::HostedTrainer> trainers_;
};

}  // namespace gputrain
