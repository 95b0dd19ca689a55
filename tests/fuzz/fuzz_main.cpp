// libFuzzer's entry point, for the target that $GPUTRAIN_FUZZ_TARGET names.
#include "runtime/base/posix.hpp"
#include "tests/fuzz/targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  static const std::string target = gputrain::text_variable("GPUTRAIN_FUZZ_TARGET");
  gputrain::run_fuzz_target(target, {bytes, size});
  return 0;
}
