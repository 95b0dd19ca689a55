// Tests the planning of runs that have several tasks.
#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "runtime/comm/worker_spec.hpp"
#include "runtime/commands/sweep/sweep_points.hpp"
#include "runtime/devices/assign.hpp"
#include "runtime/os/slurm_job.hpp"
#include "tests/support/errors.hpp"

namespace gputrain {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TaskDevices task_with(const std::string& node, const std::vector<int>& indices) {
  TaskDevices task{.host = node, .node = node, .uuid_scope = node, .cpu_set_id = node, .core_count = 8};
  for (const int index : indices)
    task.selection.gpus.push_back({.index = index, .uuid = fmt::format("GPU-{}{}", node, index)});
  for (int index = 0; index < 8; ++index)
    task.accessible_uuids.push_back(fmt::format("GPU-{}{}", node, index));
  return task;
}

Settings settings_with(int ranks_per_gpu) {
  return read_settings(Config::parse(
      fmt::format("{{model: mlp, data: {{format: synthetic, shape: [1]}}, devices: {{ranks_per_gpu: {}}}}}",
                  ranks_per_gpu)));
}

// Returns each rank's placement as "task:GPU".
std::vector<std::string> placements_of(const std::vector<TaskDevices>& tasks, int ranks_per_gpu = 1) {
  std::vector<std::string> placements;
  for (const RankPlan& rank : assign_ranks(settings_with(ranks_per_gpu), tasks).ranks)
    placements.push_back(fmt::format("{}:{}", rank.task, rank.gpu->index));
  return placements;
}

std::vector<WorkerSpec> worker_specs_of(const std::vector<TaskDevices>& tasks, int ranks_per_gpu = 1) {
  const Settings settings = settings_with(ranks_per_gpu);
  return make_worker_specs(assign_ranks(settings, tasks), tasks, settings, {});
}

TEST(Tasks, ThoseThatSeeTheSameGpusSplitThemInTheListedOrder) {
  EXPECT_THAT(placements_of({task_with("a", {3, 1, 0}), task_with("a", {3, 1, 0})}),
              ElementsAre("0:3", "0:1", "1:0"));
  EXPECT_THAT(placements_of({task_with("a", {0, 1}), task_with("b", {0}), task_with("a", {0, 1})}),
              ElementsAre("0:0", "1:0", "2:1"));
  EXPECT_THAT(placements_of({task_with("a", {0, 1}), task_with("a", {0})}), ElementsAre("0:1", "1:0"));
}

TEST(Tasks, ShareAGpuOnlyWhenAsked) {
  const std::vector tasks{task_with("a", {0}), task_with("a", {0})};
  EXPECT_THAT(message_of<DeviceError>([&] { placements_of(tasks); }),
              AllOf(HasSubstr("ranks_per_gpu=2"), HasSubstr("--standalone")));
  EXPECT_THAT(placements_of(tasks, 2), ElementsAre("0:0", "1:0"));
  const std::vector<WorkerSpec> specs = worker_specs_of(tasks, 2);
  EXPECT_NE(specs[0].environment.at("NCCL_HOSTID"), specs[1].environment.at("NCCL_HOSTID"));
}

TEST(Tasks, EveryGpuGetsOneRankOfATaskThatSelectedIt) {
  std::mt19937 random(6);
  int planned = 0;
  for (int round = 0; round < 500; ++round) {
    std::vector<TaskDevices> tasks;
    std::map<std::string, int> ranks_on;
    for (std::size_t count = 1 + random() % 5; tasks.size() < count;) {
      std::vector<int> indices{0, 1, 2, 3, 4, 5};
      std::ranges::shuffle(indices, random);
      indices.resize(1 + random() % 5);
      for (const Gpu& gpu :
           tasks.emplace_back(task_with(random() % 2 == 0 ? "a" : "b", indices)).selection.gpus)
        ranks_on[gpu.uuid] = 0;
    }
    try {
      for (const RankPlan& rank : assign_ranks(settings_with(1), tasks).ranks) {
        ASSERT_EQ(std::ranges::count(tasks[rank.task].selection.gpus, rank.gpu->uuid, &Gpu::uuid), 1);
        ++ranks_on[rank.gpu->uuid];
      }
    } catch (const DeviceError&) {
      continue;
    }
    ASSERT_THAT(ranks_on, testing::Each(testing::Pair(testing::_, 1)));
    ++planned;
  }
  EXPECT_GT(planned, 450);
}

TEST(Tasks, GpusThatCgroupsHideFromEachOtherAreRefusedWithTheFlags) {
  std::vector tasks{task_with("a", {0}), task_with("a", {1})};
  for (TaskDevices& task : tasks) task.accessible_uuids = {task.selection.gpus.front().uuid};
  EXPECT_THAT(message_of<DeviceError>([&] { placements_of(tasks); }),
              AllOf(HasSubstr("--ntasks-per-node=1"), HasSubstr("allow-task-sharing")));
  for (TaskDevices& task : tasks) task.needs_peer_access = false;
  EXPECT_THAT(placements_of(tasks), ElementsAre("0:0", "1:1"));
}

TEST(Tasks, TheSitesNcclSettingsHoldBetweenNodes) {
  for (const WorkerSpec& spec : worker_specs_of({task_with("a", {0, 1}), task_with("b", {0})})) {
    EXPECT_THAT(
        spec.environment,
        ElementsAre(testing::Pair("CUDA_VISIBLE_DEVICES", spec.rank.task == 0 ? "GPU-a0,GPU-a1" : "GPU-b0")));
    EXPECT_TRUE(spec.default_environment.empty());
    EXPECT_EQ(spec.job.threads, spec.rank.task == 0 ? 4 : 8);
  }
  EXPECT_EQ(
      worker_specs_of({task_with("a", {0}), task_with("a", {1})})[1].environment.at("NCCL_SOCKET_IFNAME"),
      "lo");
}

TEST(Tasks, SlurmsCountsAreRead) {
  EXPECT_EQ(tasks_on_node("2(x2),1", 1), 2);
  EXPECT_EQ(tasks_on_node("2(x2),1", 2), 1);
  EXPECT_EQ(tasks_on_node("2(x2),1", 3), std::nullopt);
  EXPECT_EQ(tasks_on_node("2(x", 0), std::nullopt);
}

TEST(Tasks, ASweepSplitsOnlyBetweenValues) {
  EXPECT_THAT(split_values("[0.9, 0.99], {a: 1, b: ']'},'x,y',it's,5"),
              ElementsAre("[0.9, 0.99]", "{a: 1, b: ']'}", "'x,y'", "it's", "5"));
}

TEST(Tasks, NcclUsesSocketsOnOneNodeAndNoSwitchWhenDeterministic) {
  const std::vector tasks{task_with("a", {0, 1})};
  EXPECT_EQ(worker_specs_of(tasks)[0].environment.at("NCCL_NET"), "Socket");
  EXPECT_FALSE(worker_specs_of(tasks)[0].environment.contains("NCCL_NVLS_ENABLE"));
  const Settings settings = read_settings(settings_with(1).config.set("train.deterministic", "true"));
  EXPECT_EQ(make_worker_specs(assign_ranks(settings, tasks), tasks, settings, {})[1].environment.at(
                "NCCL_NVLS_ENABLE"),
            "0");
}

TEST(Tasks, NcclIsKeptFromItsKnownHangs) {
  const auto defaults_with = [](const std::vector<TaskDevices>& tasks, const char* key) {
    const Settings settings = read_settings(settings_with(1).config.set(key, "true"));
    return make_worker_specs(assign_ranks(settings, tasks), tasks, settings, {})[1].default_environment;
  };
  const std::vector one_node{task_with("a", {0, 1})};
  const std::vector two_nodes{task_with("a", {0}), task_with("b", {1})};
  EXPECT_EQ(defaults_with(two_nodes, "train.shard_optimizer").at("NCCL_GRAPH_REGISTER"), "0");
  EXPECT_FALSE(defaults_with(one_node, "train.shard_optimizer").contains("NCCL_GRAPH_REGISTER"));
  EXPECT_EQ(defaults_with(one_node, "train.sync_batch_norm").at("NCCL_LAUNCH_ORDER_IMPLICIT"), "1");
}

}  // namespace
}  // namespace gputrain
