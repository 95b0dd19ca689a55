// Replays the fuzzers' seeds, and every input with which one of them found a fault.
#include <gtest/gtest.h>

#include <regex>

#include "runtime/base/files.hpp"
#include "tests/fuzz/targets.hpp"

namespace gputrain {
namespace {

TEST(Fuzz, EveryTargetAcceptsItsSeedsAndSurvivesTheRest) {
  static const std::regex finding("crash-.*|oom-.*|endless-documents|claims-gigabytes");
  for (const auto& target : fuzz_targets()) {
    int seeds = 0;
    for (const fs::directory_entry& file :
         fs::directory_iterator(GPUTRAIN_SOURCE_DIR "/tests/fuzz/corpus/" + target.first)) {
      const bool is_seed = !std::regex_match(file.path().filename().string(), finding);
      EXPECT_TRUE(run_fuzz_target(target.first, read_file(file, "the input", 1 << 20)) || !is_seed) << file;
      seeds += is_seed ? 1 : 0;
    }
    EXPECT_GT(seeds, 0) << target.first;
  }
}

// The configs that name a model on the Hub or a plugin are resolved twice by the tests that run them.
TEST(Config, EveryExampleResolvesToItself) {
  int configs = 0;
  for (const char* folder : {GPUTRAIN_SOURCE_DIR "/configs", GPUTRAIN_SOURCE_DIR "/examples"}) {
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder)) {
      if (file.path().extension() != ".yaml") continue;
      const std::string text = read_file(file, "the config", 1 << 20);
      if (text.find("hf:") != std::string::npos || text.find("plugins:") != std::string::npos) continue;
      EXPECT_NO_THROW(check_resolves_to_itself(read_settings(Config::load(file)))) << file;
      ++configs;
    }
  }
  EXPECT_GT(configs, 20);
}

}  // namespace
}  // namespace gputrain
