// Owners of CUDA's handles, and its errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace gputrain::nn::cuda {

inline void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA failed ") + doing + ": " + cudaGetErrorString(status));
}

template <auto destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    destroy(handle);
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
using DeviceMemory = Owned<std::byte*, cudaFree>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;
using HostRegistration = Owned<std::byte*, cudaHostUnregister>;

inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to create a stream");
  return Stream(stream);
}

inline Event make_event(unsigned flags = cudaEventDefault) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "to create an event");
  return Event(event);
}

// Returns null if the device has no room.
inline DeviceMemory try_allocate(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "to allocate memory");
  return DeviceMemory(static_cast<std::byte*>(memory));
}

inline PinnedMemory allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "to allocate pinned memory");
  return PinnedMemory(static_cast<std::byte*>(memory));
}

// Pins memory that the caller has allocated, and that must outlast the result.
inline HostRegistration pin(std::byte* memory, std::size_t bytes) {
  check(cudaHostRegister(memory, bytes, cudaHostRegisterDefault), "to pin memory");
  return HostRegistration(memory);
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check(cudaGetDevice(&device), "to find its device");
  check(cudaDeviceGetAttribute(&value, attribute, device), "to describe the device");
  return value;
}

struct MemoryInfo {
  std::size_t free = 0, total = 0;
};

inline MemoryInfo device_memory() {
  MemoryInfo info;
  check(cudaMemGetInfo(&info.free, &info.total), "to report free memory");
  return info;
}

}  // namespace gputrain::nn::cuda
