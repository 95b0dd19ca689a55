// The CPU or the one GPU that a Rank or a Predictor computes on, inside the host's process.
#pragma once

#include <list>

#include "nn/step/hosted_trainer.hpp"
#include "runtime/devices/cuda_driver.hpp"
#include "runtime/devices/placement.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {

class HostDevice {
 public:
  // Selects and claims it, without opening it.
  HostDevice(Config config, const std::string& name);
  ~HostDevice();

  const std::string& precision() const { return precision_; }
  bool is_gpu() const { return job_.gpu.has_value(); }
  const TaskDevices& task() const { return local_.devices; }

  void give_up_claim() { local_.claims.clear(); }

  // All of the group call it together. The group must outlive this.
  void open(Group& group, const std::vector<int>& batches, int threads);

  // With the GPU current on this thread for just so long, and with whatever fails as one of our errors. The
  // rest must be called from within it.
  template <class Work>
  auto run(Work work) const {
    const Visit visit(*this);
    try {
      return work();
    } catch (...) {
      rethrow_as_ours();
    }
  }

  // It lives as long as this does.
  nn::HostedTrainer& add_trainer(const nn::Recipe& recipe, const DataDescription& data);
  // Refuses memory that is not this device's, and waits for the tensor's stream.
  void await(const Tensor& tensor, const std::string& name) const;
  std::vector<std::uint8_t> download(const Tensor& tensor, std::size_t bytes) const;

 private:
  class Visit {
   public:
    explicit Visit(const HostDevice& device);
    Visit(const Visit&) = delete;
    ~Visit();

   private:
    const std::optional<CudaDriver>& driver_;
    void* hosts_context_ = nullptr;
  };

  [[noreturn]] void rethrow_as_ours() const;

  std::optional<CudaDriver> driver_;
  Settings settings_;
  LocalDevices local_;
  std::string precision_;
  Job job_;
  WorkerStatus status_;
  int ordinal_ = 0;
  void* context_ = nullptr;
  std::unique_ptr<Device> device_;
  std::list<nn::HostedTrainer> trainers_;
};

}  // namespace gputrain
