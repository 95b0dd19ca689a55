#include "runtime/launch/watchdog.hpp"

#include <gmock/gmock.h>

namespace gputrain {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr double timeout_s = 10;

// What is found after three ranks have sent these pulses, and nothing new, for longer than the timeout.
std::string hang_of(const std::array<std::optional<Heartbeat>, 3>& heartbeats) {
  Plan plan;
  for (int rank = 0; rank < 3; ++rank)
    plan.ranks.push_back({rank, "node7", 1, Gpu{.index = 4 + rank, .name = "A100"}});
  Watchdog watchdog(plan, timeout_s);
  for (int second = 0; second <= timeout_s + 1; ++second) {
    for (int rank = 0; rank < 3; ++rank) {
      if (heartbeats[rank]) watchdog.hear(rank, *heartbeats[rank], second);
    }
    EXPECT_EQ(watchdog.find_hang(second).has_value(), second > timeout_s);
  }
  return watchdog.find_hang(timeout_s + 1).value_or("");
}

TEST(Watchdog, NamesASilentRank) {
  const Heartbeat waiting{Heartbeat::training, 9, 1, true};
  EXPECT_THAT(hang_of({waiting, waiting, std::nullopt}),
              StartsWith("rank 2 on GPU 6 (A100) of node7 stopped answering"));
}

TEST(Watchdog, GivesAProgramTimeToLoadHoweverShortTheTimeout) {
  const Plan plan{.ranks = {RankPlan{}}};
  Watchdog watchdog(plan, 1);
  EXPECT_FALSE(watchdog.find_hang(9));
  EXPECT_TRUE(watchdog.find_hang(11));
  watchdog.hear(0, {}, 2);
  EXPECT_TRUE(watchdog.find_hang(4));
}

TEST(Watchdog, CountsTheTimeoutFromTheEndOfASlowLoad) {
  const Plan plan{.ranks = {RankPlan{}}};
  Watchdog watchdog(plan, 2);
  watchdog.hear(0, {}, 5);
  EXPECT_FALSE(watchdog.find_hang(6));
  watchdog.hear(0, {}, 7);
  EXPECT_TRUE(watchdog.find_hang(8));
}

TEST(Watchdog, NamesTheRankThatOthersWaitFor) {
  const Heartbeat waiting{Heartbeat::training, 9, 1, true};
  EXPECT_THAT(hang_of({waiting, Heartbeat{Heartbeat::training, 9, 1}, waiting}),
              StartsWith("rank 1 on GPU 5 (A100) of node7 got stuck in step 9"));
  EXPECT_THAT(hang_of({Heartbeat{Heartbeat::saving, 9, 1}, waiting, waiting}),
              AllOf(StartsWith("rank 0 "), HasSubstr("file system")));
}

TEST(Watchdog, NamesTheRankThatHasNotReachedACollective) {
  const Heartbeat inside{Heartbeat::training, 16, 1};
  EXPECT_THAT(hang_of({inside, inside, Heartbeat{Heartbeat::training, 3, 1}}), StartsWith("rank 2 "));
  const Heartbeat joining{Heartbeat::joining, 0, 1};
  EXPECT_THAT(hang_of({joining, Heartbeat{Heartbeat::starting, 0, 1}, joining}),
              AllOf(StartsWith("rank 1 "), Not(HasSubstr("NCCL"))));
}

TEST(Watchdog, AFirstCollectiveThatHangsEveryoneGetsTheRemedies) {
  const Heartbeat joining{Heartbeat::joining, 0, 1};
  EXPECT_THAT(
      hang_of({joining, joining, joining}),
      AllOf(StartsWith("every rank got stuck in the first collective"), HasSubstr("NCCL_P2P_DISABLE=1")));
}

TEST(Watchdog, OneRanksProgressKeepsTheOthersWaiting) {
  const Plan plan{.ranks = {{0}, {1}}};
  Watchdog watchdog(plan, timeout_s);
  for (int second = 0; second < 100; ++second) {
    watchdog.hear(0, {Heartbeat::tuning, 0, second}, second);
    watchdog.hear(1, {Heartbeat::loading, 0, 1, true}, second);
    ASSERT_FALSE(watchdog.find_hang(second));
  }
}

}  // namespace
}  // namespace gputrain
