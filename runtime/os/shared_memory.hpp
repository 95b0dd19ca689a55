// SharedMemory is a mapped file. The launcher fills one with the data set, and every worker maps it.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include <memory>

#include "runtime/base/posix.hpp"

namespace gputrain {

class SharedMemory {
 public:
  // Creates writable memory in an anonymous file. Such a file cannot outlive a killed run, and does not count
  // against a container's /dev/shm.
  static SharedMemory create(std::size_t bytes) {
    FileDescriptor file(checked(memfd_create("gputrain-data", MFD_CLOEXEC), "create shared memory"));
    checked(ftruncate(file.get(), static_cast<off_t>(bytes)), "size shared memory");
    return {std::move(file), PROT_READ | PROT_WRITE, MAP_POPULATE};
  }

  static SharedMemory open_to_read(FileDescriptor file) { return {std::move(file), PROT_READ, MAP_POPULATE}; }
  // Maps any file read-only. Its pages are read from the disk only when they are touched.
  static SharedMemory map_lazily(FileDescriptor file) { return {std::move(file), PROT_READ, 0}; }

  std::byte* data() const { return mapping_.get(); }
  int descriptor() const { return file_.get(); }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* start) const { munmap(start, bytes); }
  };

  SharedMemory(FileDescriptor file, int protection, int flags) : file_(std::move(file)) {
    struct stat status {};
    checked(fstat(file_.get(), &status), "inspect shared memory");
    const auto bytes = static_cast<std::size_t>(status.st_size);
    void* start = mmap(nullptr, bytes, protection, MAP_SHARED | flags, file_.get(), 0);
    checked(start == MAP_FAILED ? -1 : 0, "map the data into memory");
    mapping_ = {static_cast<std::byte*>(start), Unmap{bytes}};
  }

  FileDescriptor file_;
  std::unique_ptr<std::byte, Unmap> mapping_;
};

}  // namespace gputrain
