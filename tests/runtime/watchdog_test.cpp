// Tests when the watchdog reports a hang, and which ranks it blames.
#include "runtime/launch/watchdog.hpp"

#include <gmock/gmock.h>

namespace gputrain {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr double timeout_s = 10;

// Returns the watchdog's message after three ranks have repeated these heartbeats for longer than the
// timeout. A rank without a heartbeat stays silent.
std::string hang_message(const std::array<std::optional<Heartbeat>, 3>& heartbeats) {
  Plan plan;
  for (int rank = 0; rank < 3; ++rank)
    plan.ranks.push_back({rank, "node7", 1, Gpu{.index = 4 + rank, .name = "A100"}});
  Watchdog watchdog(plan, timeout_s);
  for (int second = 0; second <= timeout_s + 1; ++second) {
    for (int rank = 0; rank < 3; ++rank) {
      if (heartbeats[rank]) watchdog.record_heartbeat(rank, *heartbeats[rank], second);
    }
    EXPECT_EQ(watchdog.find_hang(second).has_value(), second > timeout_s);
  }
  return watchdog.find_hang(timeout_s + 1).value().message;
}

TEST(Watchdog, NamesASilentRank) {
  const Heartbeat waiting{Heartbeat::training, 9, 1, true};
  EXPECT_THAT(hang_message({waiting, waiting, std::nullopt}),
              StartsWith("rank 2 on GPU 6 (A100) of node7 stopped answering"));
}

TEST(Watchdog, GivesAProgramTimeToLoadHoweverShortTheTimeout) {
  const Plan plan{.ranks = {RankPlan{}}};
  Watchdog watchdog(plan, 1);
  EXPECT_FALSE(watchdog.find_hang(9));
  EXPECT_TRUE(watchdog.find_hang(11));
  watchdog.record_heartbeat(0, {}, 2);
  EXPECT_TRUE(watchdog.find_hang(4));
}

TEST(Watchdog, CountsTheTimeoutFromTheEndOfASlowLoad) {
  const Plan plan{.ranks = {RankPlan{}}};
  Watchdog watchdog(plan, 2);
  watchdog.record_heartbeat(0, {}, 5);
  EXPECT_FALSE(watchdog.find_hang(6));
  watchdog.record_heartbeat(0, {}, 7);
  EXPECT_TRUE(watchdog.find_hang(8));
}

TEST(Watchdog, NamesTheRankThatOthersWaitFor) {
  const Heartbeat waiting{Heartbeat::training, 9, 1, true};
  EXPECT_THAT(hang_message({waiting, Heartbeat{Heartbeat::training, 9, 1}, waiting}),
              StartsWith("rank 1 on GPU 5 (A100) of node7 got stuck in step 9"));
  EXPECT_THAT(hang_message({Heartbeat{Heartbeat::saving, 9, 1}, waiting, waiting}),
              AllOf(StartsWith("rank 0 "), HasSubstr("file system")));
}

TEST(Watchdog, NamesTheRankThatHasNotReachedACollective) {
  const Heartbeat inside{Heartbeat::training, 16, 1};
  EXPECT_THAT(hang_message({inside, inside, Heartbeat{Heartbeat::training, 3, 1}}), StartsWith("rank 2 "));
  const Heartbeat init_nccl{Heartbeat::init_nccl, 0, 1};
  EXPECT_THAT(hang_message({init_nccl, Heartbeat{Heartbeat::starting, 0, 1}, init_nccl}),
              AllOf(StartsWith("rank 1 "), Not(HasSubstr("NCCL"))));
}

TEST(Watchdog, AFirstCollectiveThatHangsEveryoneGetsTheRemedies) {
  const Heartbeat first{Heartbeat::first_collective, 0, 1};
  EXPECT_THAT(
      hang_message({first, first, first}),
      AllOf(StartsWith("every rank got stuck in the first collective"), HasSubstr("NCCL_P2P_DISABLE=1")));
}

TEST(Watchdog, OnlyTheFirstCollectiveHasAShortDeadline) {
  const Plan plan{.ranks = {{0}, {1}}};
  for (const auto activity : {Heartbeat::init_nccl, Heartbeat::first_collective, Heartbeat::tuning}) {
    Watchdog watchdog(plan, 300);
    for (const int second : {0, 29, 32}) {
      for (const int rank : {0, 1}) watchdog.record_heartbeat(rank, {activity, 0, 1}, second);
      EXPECT_EQ(watchdog.find_hang(second).has_value(),
                second > 30 && activity == Heartbeat::first_collective);
    }
  }
}

TEST(Watchdog, AFirstCollectiveBetweenNodesHasTheWholeTimeout) {
  const Plan plan{.ranks = {{0, "node1"}, {1, "node2"}}};
  Watchdog watchdog(plan, 300);
  for (const int second : {0, 299, 301}) {
    for (const int rank : {0, 1})
      watchdog.record_heartbeat(rank, {Heartbeat::first_collective, 0, 1}, second);
    EXPECT_EQ(watchdog.find_hang(second).has_value(), second > 300);
  }
}

TEST(Watchdog, OneRanksProgressKeepsTheOthersWaiting) {
  const Plan plan{.ranks = {{0}, {1}}};
  Watchdog watchdog(plan, timeout_s);
  for (int second = 0; second < 100; ++second) {
    watchdog.record_heartbeat(0, {Heartbeat::tuning, 0, second}, second);
    watchdog.record_heartbeat(1, {Heartbeat::loading, 0, 1, true}, second);
    ASSERT_FALSE(watchdog.find_hang(second));
  }
}

TEST(Watchdog, StatesTheTimeThatItWaitedAndBlamesNoGpuOnTheCpu) {
  const Plan plan{.ranks = {RankPlan{}}};
  Watchdog watchdog(plan, 3);
  EXPECT_THAT(watchdog.find_hang(10.1).value().message, HasSubstr("no progress for 10s"));
  for (const double now : {11, 15}) watchdog.record_heartbeat(0, {Heartbeat::training}, now);
  EXPECT_THAT(watchdog.find_hang(15).value().message,
              AllOf(HasSubstr("got stuck"), HasSubstr("3.0s"), Not(HasSubstr("GPU"))));
}

}  // namespace
}  // namespace gputrain
