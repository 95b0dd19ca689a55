// Opens a CPU or GPU device inside the host program, the program that links libgputrain, without disturbing
// that program's CUDA context.
#include "runtime/library/host_device.hpp"

#include <fmt/format.h>

#include <regex>

#include "runtime/base/text.hpp"
#include "runtime/comm/worker_spec.hpp"
#include "runtime/library/gpu_module.hpp"
#include "runtime/os/helpers.hpp"
#include "runtime/run/memory_plan.hpp"

namespace gputrain {
namespace {

// Translates "cuda:N" to a PCI selector with this process's CUDA numbering, which holds even if the
// environment has changed since CUDA was initialised.
std::string resolve_cuda_ordinal(const std::string& name, const CudaDriver& driver) {
  for (const Gpu& gpu : driver.gpus()) {
    if (lowercase(name) == fmt::format("cuda:{}", *gpu.cuda_ordinal)) return "pci:" + gpu.pci;
  }
  return name;
}

OpenGpu& load_gpu_module() {
  const fs::path file = helper_file(gpu_module_file);
  const SharedLibrary module(file.c_str());
  if (!module) {
    throw DeviceError(
        fmt::format("cannot load {}: {}\nput this build's cuDNN, cuBLAS and NCCL on LD_LIBRARY_PATH",
                    file.string(), dlerror()));
  }
  auto* entry = module.function<decltype(gputrain_gpu_module)>("gputrain_gpu_module");
  OpenGpu* open = entry != nullptr ? entry(build::version) : nullptr;
  if (open == nullptr) throw RunError(other_version(file.string()));
  return *open;
}

// A remedy is worded for the command line, and a host program has no flags.
std::string without_flags(std::string message) {
  static const std::vector<std::pair<std::regex, const char*>> rewordings{
      {std::regex("--cpu 1"), "the device \"cpu\""},
      {std::regex(R"(--gpus ([\w-]+)(,[\w-]+)*( --set)?)"), "the device \"$1\"$3"},
      {std::regex(R"(" --set )"), "\", with --set "},
      {std::regex(R"(--set ([\w.]+)=([\w%]+))"), "$1: $2 in the config"},
      {std::regex("--exclude"), "devices.exclude"}};
  for (const auto& [flag, wording] : rewordings) message = std::regex_replace(message, flag, wording);
  return message;
}

}  // namespace

HostDevice::HostDevice(Config config, const std::string& name, const std::string& usual_precision) try {
  config.set("devices.shares", "equal").set("devices.ranks_per_gpu", "1");
  if (lowercase(name) == "cpu") {
    config.set("devices.gpus", "null").set("devices.cpu", "1");
  } else {
    driver_.emplace();
    config.set("devices.cpu", "null")
        .set_text("devices.gpus", resolve_cuda_ordinal(name, *driver_), "the device");
  }
  settings_ = read_settings(config);
  local_ = select_local_devices(settings_, {});
  if (const std::size_t count = task().selection.gpus.size(); count > 1)
    throw InputError(
        fmt::format("the device '{}' is {} GPUs\nname one; several need a Rank in a process each",
                    printable(name), count));
  plan_ = make_plan(settings_, {&task(), 1});
  precision_ = choose_precision(settings_.train, plan_, usual_precision);
  job_ = make_worker_specs(plan_, {&task(), 1}, settings_, {}).front().job;
} catch (const DeviceError& error) {
  throw DeviceError(without_flags(error.what()));
} catch (const InputError& error) {
  throw InputError(without_flags(error.what()));
}

HostDevice::~HostDevice() {
  const ContextGuard guard(*this);
  trainers_.clear();
  device_.reset();
}

HostDevice::ContextGuard::ContextGuard(const HostDevice& device) : driver_(device.driver_) {
  if (!driver_) return;
  previous_context_ = driver_->current_context();
  if (device.context_ != nullptr) driver_->make_current(device.context_);
}

HostDevice::ContextGuard::~ContextGuard() {
  if (driver_) driver_->make_current(previous_context_);
}

void HostDevice::open(Group& group, const std::vector<int>& batches, int threads) {
  group_ = &group;
  job_.rank = group.rank();
  job_.batches = batches;
  job_.threads = threads;
  if (!is_gpu()) {
    device_ = open_cpu(job_, group, status_);
    return;
  }
  run([&] {
    ordinal_ = driver_->open(job_.gpu->uuid);
    context_ = driver_->current_context();
    device_ = load_gpu_module()(job_, settings_, group, status_);
  });
}

void HostDevice::rethrow_as_gputrain_error() const try { throw; } catch (const Error&) {
  throw;
} catch (const nn::ModelError& error) {
  settings_.refuse(error);
} catch (const std::exception& error) {
  throw RunError(error.what());
}

nn::HostedTrainer& HostDevice::add_trainer(nn::Recipe recipe, const DataDescription& data) {
  recipe.is_for_gpu = job_.gpu.has_value();
  fit_to_link(recipe, settings_, job_, *device_, *group_);
  try {
    return trainers_.emplace_back(recipe, data.without_samples(), [&](const nn::Graph& graph) {
      return device_->make_backend(graph, precision_ == "tf32");
    });
  } catch (const nn::OutOfMemory& error) {
    throw RunError(without_flags(explain(error, recipe, device_->describe_room(error))));
  }
}

void HostDevice::check_and_synchronize(const Tensor& tensor, const std::string& name) const {
  if (tensor.memory == Tensor::host) {
    if (driver_ && driver_->is_device_only(tensor.data))
      throw InputError(name +
                       " lie on a GPU, but are not marked so\nadd gputrain::Tensor::device and the stream to "
                       "their Tensor");
    return;
  }
  if (!is_gpu() || driver_->find_device_ordinal(tensor.data) != ordinal_) {
    throw InputError(
        fmt::format("{} are marked as device memory, but do not lie on {}\nbring them in {}host memory", name,
                    is_gpu() ? fmt::format("cuda:{}, which computes", ordinal_) : "the CPU, which computes",
                    is_gpu() ? "that GPU's or in " : ""));
  }
  driver_->synchronize_stream(tensor.stream);
}

std::vector<std::uint8_t> HostDevice::download(const Tensor& tensor, std::size_t bytes) const {
  std::vector<std::uint8_t> copy(bytes);
  driver_->download(copy.data(), tensor.data, bytes, tensor.stream);
  return copy;
}

}  // namespace gputrain
