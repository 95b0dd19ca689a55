// Sends streamed batches to the GPU on a stream of their own, while the previous step computes.
#pragma once

#include <span>

#include "nn/cuda/handles.hpp"
#include "nn/graph/backend.hpp"
#include "nn/passes/arena.hpp"

namespace gputrain::nn::cuda {

class Uploader {
 public:
  // Does what Backend::start_uploads says, for the programs on `compute`.
  void start(std::span<const Upload> uploads, const Addresses& addresses, cudaStream_t compute) {
    const auto copy = [&](const Tensor& from, const Tensor& to, cudaStream_t stream) {
      check(cudaMemcpyAsync(addresses.data<void>(to), addresses.data<void>(from), to.bytes(),
                            cudaMemcpyDefault, stream),
            "to copy a batch");
    };
    check(cudaEventSynchronize(staging_filled_.get()), "in a step");
    check(cudaStreamWaitEvent(stream_.get(), staging_emptied_.get()), "to order copies");
    for (const Upload& upload : uploads) copy(upload.host_visible, upload.staging, stream_.get());
    check(cudaEventRecord(staging_filled_.get(), stream_.get()), "to record an event");
    check(cudaStreamWaitEvent(compute, staging_filled_.get()), "to order copies");
    for (const Upload& upload : uploads) copy(upload.staging, upload.to, compute);
    check(cudaEventRecord(staging_emptied_.get(), compute), "to record an event");
  }

 private:
  Stream stream_ = make_stream();
  Event staging_filled_ = make_event(cudaEventDisableTiming | cudaEventBlockingSync);
  Event staging_emptied_ = make_event(cudaEventDisableTiming);
};

}  // namespace gputrain::nn::cuda
