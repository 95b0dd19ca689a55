// A library that CUDA loads through CUDA_INJECTION64_PATH. It writes each kernel's start, end and name to
// $GPUTRAIN_TRACE, and each call to the driver to that file plus ".calls".
#include <cupti.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace {

constexpr std::size_t buffer_bytes = 1 << 20;

void CUPTIAPI lend_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(buffer_bytes));
  *size = buffer_bytes;
  *max_records = 0;
}

void CUPTIAPI write_records(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                            std::size_t /*size*/, std::size_t used) {
  const char* chosen = std::getenv("GPUTRAIN_TRACE");
  const std::string file = chosen != nullptr ? chosen : "kernels.tsv";
  std::ofstream kernels(file, std::ios::app);
  std::ofstream calls(file + ".calls", std::ios::app);
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(record);
      kernels << kernel->start << '\t' << kernel->end << '\t' << kernel->name << '\n';
    } else {
      const auto* call = reinterpret_cast<const CUpti_ActivityAPI*>(record);
      const char* name = "unknown";
      cuptiGetCallbackName(record->kind == CUPTI_ACTIVITY_KIND_DRIVER ? CUPTI_CB_DOMAIN_DRIVER_API
                                                                      : CUPTI_CB_DOMAIN_RUNTIME_API,
                           call->cbid, &name);
      calls << call->start << '\t' << call->end << '\t' << name << '\n';
    }
  }
  std::free(buffer);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): CUDA looks for this name
extern "C" int InitializeInjection() {
  cuptiActivityRegisterCallbacks(lend_buffer, write_records);
  for (const auto kind :
       {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_RUNTIME})
    cuptiActivityEnable(kind);
  // A worker ends without running exit handlers, so records are written as they come.
  std::thread([] {
    while (cuptiActivityFlushAll(0) == CUPTI_SUCCESS)
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }).detach();
  return 1;
}
