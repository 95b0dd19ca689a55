// Replays the fuzzers' seeds, and every input with which one of them found a fault.
#include <gtest/gtest.h>

#include "runtime/base/files.hpp"
#include "tests/fuzz/targets.hpp"

namespace gputrain {
namespace {

TEST(Fuzz, EveryTargetHasACorpusAndSurvivesIt) {
  for (const auto& target : fuzz_targets()) {
    int inputs = 0;
    for (const fs::directory_entry& file :
         fs::directory_iterator(GPUTRAIN_SOURCE_DIR "/tests/fuzz/corpus/" + target.first)) {
      EXPECT_NO_THROW(run_fuzz_target(target.first, read_file(file, "the input", 1 << 20))) << file;
      ++inputs;
    }
    EXPECT_GT(inputs, 0) << target.first;
  }
}

}  // namespace
}  // namespace gputrain
