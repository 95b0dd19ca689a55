#include "nn/cpu/threads.hpp"

#include <algorithm>

#include "nn/core/thread_pool.hpp"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace gputrain::nn::cpu {
namespace {

// Waking a thread takes about as long as this many operations.
constexpr std::int64_t min_cost_per_part = 100'000;

// The optimizer's moments of dead units decay into denormals, which x86 handles a hundred times more slowly.
#ifdef __SSE__
class FlushDenormals {
 public:
  FlushDenormals() { _mm_setcsr(saved_ | flush_to_zero | denormals_are_zero); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned flush_to_zero = 0x8000, denormals_are_zero = 0x40;
  unsigned saved_ = _mm_getcsr();
};
#else
struct FlushDenormals {};
#endif

}  // namespace

Threads::Threads(int count)
    : count_(count), pool_(count > 1 ? std::make_unique<ThreadPool>(count - 1) : nullptr) {}

Threads::~Threads() = default;

void Threads::run_parts(std::int64_t items, std::int64_t cost,
                        const std::function<void(std::int64_t, std::int64_t, int)>& body) const {
  if (items == 0) return;
  const auto parts = static_cast<int>(
      std::clamp<std::int64_t>(items * cost / min_cost_per_part, 1, std::min<std::int64_t>(count_, items)));
  const auto run_part = [&](int part) {
    [[maybe_unused]] const FlushDenormals flush;
    body(items * part / parts, items * (part + 1) / parts, part);
  };
  if (parts == 1) return run_part(0);
  std::future<void> others =
      pool_->for_each(parts - 1, [&](std::size_t other) { run_part(static_cast<int>(other) + 1); });
  try {
    run_part(0);
  } catch (...) {
    others.wait();  // They refer to this frame.
    throw;
  }
  others.get();
}

}  // namespace gputrain::nn::cpu
