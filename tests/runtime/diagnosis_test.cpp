// Tests each rule of the diagnosis by changing one thing in the measurements of a healthy run.
#include "runtime/report/diagnosis.hpp"

#include <gmock/gmock.h>

#include "runtime/commands/bench/bench.hpp"
#include "runtime/devices/peaks.hpp"

namespace gputrain {
namespace {

using Causes = std::vector<std::string>;

const Gpu h100{.name = "H100",
               .compute_capability = 90,
               .multiprocessors = 132,
               .clock_mhz = 1980,
               .best_pcie = {5, 16},
               .properties = {{"memory_clock_khz", 2'619'000}, {"memory_bus_bits", 5120}}};

class Diagnosis : public testing::Test {
 protected:
  Diagnosis() {
    for (int rank = 0; rank < 2; ++rank) {
      plan.ranks.push_back({.rank = rank, .gpu = h100});
      plan.ranks.back().gpu->uuid = std::to_string(rank);
      // The GPU is at its power limit, as a busy one usually is.
      outcomes.push_back(
          {.steps = 10'000, .ops_per_step = 400, .conditions = GpuConditions{1, 0, 1, 1600, {5, 16}}});
    }
    set_splits({34, 0.1, 1, 0.01}, {34.5, 0.1, 0.5, 0.01});
  }

  void set_splits(const StepSplit& first, const StepSplit& second) {
    outcomes[0].split = first;
    outcomes[1].split = second;
    for (WorkerResult& outcome : outcomes)
      outcome.step_ms = first.compute + first.data + first.ranks + first.host;
  }

  Causes causes() const {
    Causes found;
    for (const Finding& finding : diagnose(plan, outcomes, cores)) found.push_back(finding.cause);
    return found;
  }

  GpuConditions& second_gpu() { return *outcomes[1].conditions; }

  Plan plan{"cuda", 2};
  std::vector<WorkerResult> outcomes;
  int cores = 8;
};

TEST_F(Diagnosis, AHealthyRunGetsNone) { EXPECT_EQ(causes(), Causes{}); }

TEST_F(Diagnosis, TooSmall) {
  set_splits({2, 0.01, 0.1, 0.005}, {2, 0.01, 0.1, 0.005});
  EXPECT_EQ(causes(), Causes{"too_small"});
  set_splits({0.02, 0.01, 0, 0.01}, {0.02, 0.01, 0, 0.01});
  EXPECT_EQ(causes(), Causes{"too_small"});
  outcomes[0].steps = 20;
  EXPECT_EQ(causes(), Causes{});
}

TEST_F(Diagnosis, DataLoading) {
  set_splits({10, 6, 0, 0}, {10, 6, 0, 0});
  EXPECT_EQ(causes(), Causes{"data_loading"});
  EXPECT_THAT(diagnose(plan, outcomes, 1).front().explanation, testing::HasSubstr("its 1 CPU core"));
}

TEST_F(Diagnosis, TooFewCores) {
  set_splits({10, 0, 0, 6}, {10, 0, 0, 6});
  EXPECT_EQ(causes(), Causes{"too_few_cpu_cores"});
  set_splits({10, 0, 0, 0}, {10, 0, 0, 0});
  plan = {"cpu", 2, 0, {{0}, {1}}};
  EXPECT_EQ(causes(), Causes{});
  cores = 1;
  EXPECT_EQ(causes(), Causes{"too_few_cpu_cores"});
}

TEST_F(Diagnosis, APoorLinkIsNamedOnlyWhereItCosts) {
  second_gpu().pcie = {3, 4};
  EXPECT_EQ(causes(), Causes{});
  set_splits({40, 0, 1, 0}, {20, 0, 21, 0});
  EXPECT_EQ(causes(), Causes{"slower_rank"});
  set_splits({30, 0, 20, 0}, {30, 0, 20, 0});
  EXPECT_EQ(causes(), Causes{"pcie_link"});
  second_gpu().pcie = {1, 16};
  EXPECT_EQ(causes(), Causes{"pcie_link"});
  second_gpu().pcie = {5, 16};
  EXPECT_EQ(causes(), Causes{"gradient_exchange"});
  second_gpu().pcie = {1, 1};
  plan.ranks[1].gpu.value().properties["integrated"] = 1;
  EXPECT_EQ(causes(), Causes{"gradient_exchange"});
  EXPECT_THAT(diagnose(plan, outcomes, cores).front().explanation,
              testing::HasSubstr("train.exchange: bf16"));
  EXPECT_THAT(diagnose(plan, outcomes, cores, nn::DType::bf16).front().explanation,
              testing::Not(testing::HasSubstr("bf16")));
}

TEST_F(Diagnosis, ASlowerRank) {
  set_splits({20, 0, 21, 0}, {40, 0, 1, 0});
  EXPECT_EQ(causes(), Causes{"slower_rank"});
  EXPECT_THAT(diagnose(plan, outcomes, cores).front().explanation, testing::StartsWith("rank 1 "));
  EXPECT_EQ(split_of_run(outcomes).ranks, 21);
}

TEST_F(Diagnosis, Throttling) {
  second_gpu().mean_clock_mhz = 900;
  EXPECT_EQ(causes(), Causes{"throttling"});
  second_gpu().part_slowed_by_power = 0;
  EXPECT_EQ(causes(), Causes{});
  second_gpu().part_slowed_by_heat = 0.5;
  EXPECT_EQ(causes(), Causes{"throttling"});
}

TEST_F(Diagnosis, AnotherProcessButNotAnotherRank) {
  second_gpu().mean_processes = 1.01;
  EXPECT_EQ(causes(), Causes{});
  second_gpu().mean_processes = 2;
  EXPECT_EQ(causes(), Causes{"shared_gpu"});
  plan.ranks[1].gpu = plan.ranks[0].gpu;
  EXPECT_EQ(causes(), Causes{});
}

// NVIDIA's data sheets give 67 TFLOP/s in fp32 and 3.35 TB/s for the H100 SXM, and 312 TFLOP/s in bf16 for
// the A100.
TEST(Peaks, AgreeWithTheDataSheets) {
  EXPECT_NEAR(peaks_of(h100).at(peak::fp32), 67, 0.5);
  EXPECT_NEAR(peaks_of(h100).at(peak::memory), 3350, 5);
  EXPECT_NEAR(peaks_of(h100).at(peak::host_transfer), 63, 0.1);
  EXPECT_NEAR(peaks_of({.compute_capability = 80, .multiprocessors = 108, .clock_mhz = 1410}).at(peak::bf16),
              312, 0.5);
  EXPECT_FALSE(
      peaks_of({.compute_capability = 86, .multiprocessors = 84, .clock_mhz = 1800}).contains(peak::bf16));
}

}  // namespace
}  // namespace gputrain
