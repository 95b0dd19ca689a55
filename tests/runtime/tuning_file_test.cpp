// Tests the on-disk cache of autotuning results.
#include "runtime/worker/tuning_file.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace gputrain {
namespace {

class TuningCache : public testing::Test {
 protected:
  TuningCache() {
    std::string name = fs::temp_directory_path() / "gputrain-test-XXXXXX";
    folder = mkdtemp(name.data());
  }
  ~TuningCache() override { fs::remove_all(folder); }

  fs::path folder;
};

TEST_F(TuningCache, ManyWritersLoseNothing) {
  const auto problem = [](int writer, int i) { return std::to_string(writer) + " " + std::to_string(i); };
  {
    std::vector<std::jthread> writers(8);
    for (int writer = 0; writer < 8; ++writer) {
      writers[writer] = std::jthread([&, writer] {
        TuningFile cache(folder / "new", "card/1");
        for (int i = 0; i < 100; ++i) cache.store(problem(writer, i), std::to_string(i));
      });
    }
  }
  TuningFile cache(folder / "new", "card/1");
  for (int i = 0; i < 800; ++i) ASSERT_EQ(cache.find(problem(i / 100, i % 100)), std::to_string(i % 100));
  EXPECT_EQ(TuningFile(folder / "new", "card/2").find(problem(0, 0)), std::nullopt);
}

TEST_F(TuningCache, DamageCostsOnlyTheDamagedLines) {
  TuningFile(folder, "card").store("kept", "a");
  append_to_file(fs::directory_iterator(folder)->path(), "\nwrong\tb\t00000000\ncut off\tc");
  TuningFile(folder, "card").store("later", "d");
  TuningFile cache(folder, "card");
  EXPECT_EQ(cache.find("kept"), "a");
  EXPECT_EQ(cache.find("wrong"), std::nullopt);
  EXPECT_EQ(cache.find("cut off"), std::nullopt);
  EXPECT_EQ(cache.find("later"), "d");
}

TEST_F(TuningCache, AFolderThatCannotBeWrittenIsNoError) {
  append_to_file(folder / "file", "in the way");
  TuningFile cache(folder / "file" / "cache", "card");
  cache.store("problem", "a");
  EXPECT_EQ(cache.find("problem"), "a");
}

}  // namespace
}  // namespace gputrain
