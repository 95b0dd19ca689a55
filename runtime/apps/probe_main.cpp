// gputrain-probe prints, as JSON, the GPUs that CUDA and NVML each report. It is a separate program so that
// its parent never has to initialise CUDA. Given a UUID, it tries that GPU out instead.
#include <future>
#include <iostream>

#include "runtime/devices/cuda_driver.hpp"
#include "runtime/devices/inventory_json.hpp"
#include "runtime/devices/nvml.hpp"
#include "runtime/os/helpers.hpp"

int main(int argc, char** argv) try {
  using namespace gputrain;
  if (!is_started_by_own_version("gputrain-probe", argc, argv)) return 1;
  if (argc > 2) {
    const CudaDriver driver;
    driver.open(argv[2]);
    driver.try_out();
    std::cout << '\n' << argv[2] << " works\n";
    return 0;
  }
  auto from_nvml = std::async(std::launch::async, [] { return Nvml().inventory(); });
  const CudaDriver driver;
  Inventory from_cuda{.driver_cuda = driver.version(), .gpus = driver.gpus()};
  if (driver.problem()) from_cuda.notes.push_back(*driver.problem());
  // The JSON gets a line of its own, since the driver may print warnings too.
  std::cout << '\n'
            << json_text(
                   {{"cuda", inventory_to_json(from_cuda)}, {"nvml", inventory_to_json(from_nvml.get())}})
            << '\n'
            << std::flush;
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
