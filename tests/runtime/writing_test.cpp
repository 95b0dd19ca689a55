// Writing weights on several threads, and reading them while their file changes.
#include <gmock/gmock.h>

#include <fstream>
#include <numeric>
#include <thread>

#include "runtime/base/hash.hpp"
#include "runtime/base/meter.hpp"
#include "runtime/base/temporary_files.hpp"
#include "runtime/formats/safetensors.hpp"

namespace gputrain {
namespace {

// Calls `on_block` before it reads a block of a tensor of 1,000 values.
TensorFileContents counting_tensor(int threads, const std::function<void(std::int64_t first)>& on_block) {
  const auto read = [on_block](std::int64_t first, std::span<float> values) {
    on_block(first);
    std::iota(values.begin(), values.end(), static_cast<float>(first));
  };
  return {.tensors = {{"x", {{1000}, 30, read}}}, .metadata = {{"checksum", "00000000"}}, .threads = threads};
}

TEST(WritingWeights, BlocksThatAreReadOutOfOrderAreWrittenInOrder) {
  const auto delay_some = [](std::int64_t first) {
    std::this_thread::sleep_for(std::chrono::milliseconds(first % 90 == 0 ? 3 : 0));
  };
  std::vector<float> expected(1000);
  std::iota(expected.begin(), expected.end(), 0);
  for (const int threads : {0, 1, 4}) {
    std::string file;
    const std::string checksum = write_safetensors(counting_tensor(threads, delay_some), "",
                                                   [&](std::string_view bytes) { file += bytes; });
    EXPECT_TRUE(file.ends_with({reinterpret_cast<const char*>(expected.data()), 4000}));
    EXPECT_EQ(checksum, fingerprint(file));
  }
}

TEST(WritingWeights, AFailedBlockEndsTheFile) {
  const auto fail = [](std::int64_t first) {
    if (first == 600) throw std::range_error("");
  };
  EXPECT_THROW(write_safetensors(counting_tensor(4, fail), "", [](std::string_view /*bytes*/) {}),
               std::range_error);
}

TEST(ReadingWeights, NoticesAFileThatIsOverwrittenButNotOneThatIsReplaced) {
  const ScratchFolder folder;
  const fs::path file = fs::path(folder.path()) / "weights.safetensors";
  std::string bytes;
  write_safetensors(counting_tensor(0, [](std::int64_t /*first*/) {}), "",
                    [&](std::string_view more) { bytes += more; });
  replace_file(file, bytes);
  const StoredTensor replaced = open_safetensors(file).tensors.at("x");
  replace_file(file, bytes);
  fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  const StoredTensor overwritten = open_safetensors(file).tensors.at("x");
  std::ofstream(file) << bytes;
  std::vector<float> values(2);
  replaced.read(7, values);
  EXPECT_EQ(values, (std::vector<float>{7, 8}));
  EXPECT_THROW(overwritten.read(7, values), InputError);
}

TEST(WritingWeights, ShowsProgressOnlyAfterTwoSeconds) {
  std::vector<std::string> lines;
  on_slow_work() = [&](const std::string& line) { lines.push_back(line); };
  const auto stall = [](std::int64_t first) {
    if (first == 600) std::this_thread::sleep_for(std::chrono::milliseconds(2050));
  };
  write_safetensors(counting_tensor(0, stall), "a file", [](std::string_view /*bytes*/) {});
  on_slow_work() = nullptr;
  EXPECT_THAT(lines, testing::ElementsAre("writing a file: 63%"));
}

}  // namespace
}  // namespace gputrain
