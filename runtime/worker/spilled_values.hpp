// Keeps parameters' values in a file without a name, for a host that has too little memory for them.
#pragma once

#include <fcntl.h>

#include <map>

#include "nn/step/parameter_values.hpp"
#include "runtime/base/files.hpp"

namespace gputrain {

class SpilledValues {
 public:
  // The file is opened as `path`, and removed at once. Throws RunError, as do the other functions.
  explicit SpilledValues(fs::path path)
      : path_(std::move(path)), file_(open(path_.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)) {
    if (!file_ || unlink(path_.c_str()) != 0) fail_to_write(path_);
  }

  // Copies a parameter to the file, and returns a source that reads it from there.
  nn::ValueSource add(const nn::Parameter& parameter, const nn::ValueSource& source) {
    const auto [entry, is_new] = starts_.try_emplace(parameter.name, end_);
    if (is_new) end_ += parameter.shape.size();
    const std::int64_t start = entry->second;
    for_each_block(parameter, source, [&](std::int64_t first, std::span<const float> values) {
      transfer(pwrite, start + first, std::as_bytes(values));
    });
    return [this, start](const nn::Parameter& /*parameter*/, std::int64_t first, std::span<float> values) {
      transfer(pread, start + first, std::as_writable_bytes(values));
    };
  }

 private:
  void transfer(auto call, std::int64_t index, auto bytes) const {
    for (auto offset = static_cast<off_t>(index * sizeof(float)); !bytes.empty();) {
      const ssize_t count = retrying([&] { return call(file_.get(), bytes.data(), bytes.size(), offset); });
      if (count <= 0) fail_to_write(path_);
      bytes = bytes.subspan(count);
      offset += count;
    }
  }

  fs::path path_;
  FileDescriptor file_;
  std::map<std::string, std::int64_t> starts_;  // In values.
  std::int64_t end_ = 0;
};

}  // namespace gputrain
