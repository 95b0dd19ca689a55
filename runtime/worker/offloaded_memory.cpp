#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <random>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/meter.hpp"
#include "runtime/base/text.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {
namespace {

// Each rank offers an anonymous file, and takes the first that it can reach through /proc. That works for the
// ranks of different tasks too. A random name tells the file from whatever has its path on another node.
FileDescriptor open_file_of_node(const Group& group, std::size_t bytes) {
  std::random_device random;
  const std::string name = fmt::format("gputrain-offload-{:x}{:x}", random(), random());
  FileDescriptor own(checked(memfd_create(name.c_str(), MFD_CLOEXEC), "create shared memory"));
  checked(ftruncate(own.get(), static_cast<off_t>(bytes)), "size shared memory");
  FileDescriptor first;
  for (const std::string& offer : group.gather(fmt::format("/proc/{}/fd/{} {}", getpid(), own.get(), name))) {
    const std::vector<std::string> words = split(offer, ' ');
    if (std::error_code error;
        !first && fs::read_symlink(words[0], error).string().starts_with("/memfd:" + words[1]))
      first = FileDescriptor(open(words[0].c_str(), O_RDWR | O_CLOEXEC));
  }
  group.largest(0);  // No rank may close its file before all have looked.
  return std::move(first ? first : own);
}

}  // namespace

nn::OffloadAllocator offload_allocator(const Group& group, int threads, std::atomic<std::int64_t>& progress) {
  return [&group, threads, &progress](std::size_t bytes) {
    const FileDescriptor file = group.size() > 1 ? open_file_of_node(group, bytes) : FileDescriptor();
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file.get(), 0);
    checked(start == MAP_FAILED ? -1 : 0, "allocate memory for train.offload");
    const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(start),
                                            [bytes](std::byte* all) { munmap(all, bytes); });
    madvise(start, bytes, MADV_HUGEPAGE);
    // Several threads touch the pages here, since pinning would fault them in on one. A shared file is only
    // read, since another rank may be filling it already.
    constexpr std::size_t part = 64 << 20;
    constexpr std::size_t page = 4096;
    Meter meter("reserving memory for the offloaded weights", static_cast<std::int64_t>(bytes));
    const auto touch = [&](std::size_t index) {
      const std::span<volatile std::byte> pages =
          std::span<volatile std::byte>(memory.get(), bytes)
              .subspan(index * part, std::min(part, bytes - index * part));
      for (std::size_t i = 0; i < pages.size(); i += page) {
        if (file)
          static_cast<void>(std::byte{pages[i]});
        else
          pages[i] = std::byte{};
      }
      meter.add(pages.size());
      ++progress;
    };
    nn::ThreadPool(threads).for_each(nn::ceil_div(bytes, part), touch).get();
    return memory;
  };
}

}  // namespace gputrain
