// Tests select_gpus and assign_ranks, on the machines in tests/inventories/ and on random ones.
#include <gputrain/errors.hpp>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "runtime/devices/assign.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/os/cpu_affinity.hpp"
#include "tests/support/errors.hpp"

namespace gputrain {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using Numbers = std::vector<int>;

Inventory load_machine(const std::string& name) {
  return load_inventory(GPUTRAIN_SOURCE_DIR "/tests/inventories/" + name + ".json");
}

Plan place(const Inventory& inventory, const std::string& devices, const SlurmAllocation& job = {},
           int batch = 256) {
  const Settings settings = read_settings(Config::parse(fmt::format(
      "{{model: mlp, data: {{format: synthetic, shape: [1]}}, train: {{batch_size: {}}}, devices: {{{}}}}}",
      batch, devices)));
  return assign_ranks(
      settings,
      std::array{TaskDevices{inventory.host, select_gpus(settings.devices, inventory, job, Requirements{}),
                             settings.devices.cpu_ranks.value_or(1)}});
}

Numbers gpus_of(const Plan& plan) {
  Numbers numbers;
  for (const RankPlan& rank : plan.ranks) numbers.push_back(rank.gpu->index);
  return numbers;
}

template <class Kind>
std::string error_message(const Inventory& inventory, const std::string& devices,
                          const SlurmAllocation& job = {}) {
  return message_of<Kind>([&] { place(inventory, devices, job); });
}

TEST(Placement, EverySelectorFindsTheTwoComputeCards) {
  const Inventory workstation = load_machine("display-card-first");
  for (const char* devices :
       {"gpus: '1,2'", "gpus: [1, 2]", "gpus: 1-2", "gpus: ' 1 , 2 '", "gpus: all, exclude: 0",
        "gpus: 'name:a6000'", "gpus: 'cuda:0,cuda:1'",
        "gpus: [GPU-0a2, gpu-CB017417-4f2c-005c-09b2-cfc223435c8a]",
        "gpus: ['pci:03:00.0', 'pci:00000000:04:00.0']", "gpus: 'auto:2'", "gpus: 0-2, exclude: 'name:GTX'",
        "gpus: 'pool:both', pools: {both: [1, 'pool:last'], last: 2}"}) {
    const Plan plan = place(workstation, devices);
    EXPECT_EQ(gpus_of(plan), (Numbers{1, 2})) << devices;
    EXPECT_TRUE(plan.warnings.empty()) << devices;
  }
}

TEST(Placement, TheDefaultIsWhatWasGrantedOrOneIdleGpu) {
  EXPECT_EQ(gpus_of(place(load_machine("display-card-first"), "")), Numbers{1});
  EXPECT_EQ(gpus_of(place(load_machine("busy-and-broken"), "")), Numbers{1});
  EXPECT_EQ(gpus_of(place(load_machine("masked"), "")), (Numbers{2, 3}));
  EXPECT_EQ(gpus_of(place(load_machine("display-card-first"), "", {true, true})), (Numbers{0, 1, 2}));
  EXPECT_EQ(gpus_of(place(load_machine("display-card-first"), "exclude: [1, 2]")), Numbers{0});
}

TEST(Placement, TheCpuIsUsedUnaskedOnlyWithoutGpuMaskAndSlurm) {
  const Plan plan = place({}, "");
  EXPECT_EQ(plan.backend, "cpu");
  EXPECT_THAT(plan.warnings, Contains(HasSubstr("uses the CPU")));
  EXPECT_THAT(error_message<DeviceError>({}, "gpus: auto"), HasSubstr("--cpu 1"));
  EXPECT_THAT(error_message<DeviceError>({.visible_devices = "0"}, ""), HasSubstr("allows no GPU"));
  EXPECT_THAT(error_message<DeviceError>(load_machine("too-old"), ""), HasSubstr("driver 470.256.02"));
  for (const char* devices : {"", "gpus: [1]"}) {
    EXPECT_THAT(
        error_message<DeviceError>(load_machine("display-card-first"), devices, {.in_slurm_job = true}),
        AllOf(HasSubstr("--gres"), HasSubstr("--cpu")));
  }
}

TEST(Placement, OrdersRankTheGpus) {
  const Inventory workstation = load_machine("display-card-first");
  EXPECT_EQ(gpus_of(place(workstation, "gpus: [2, 0, 1]")), (Numbers{2, 0, 1}));
  EXPECT_EQ(gpus_of(place(workstation, "gpus: [2, 0, 1], order: pci")), (Numbers{0, 1, 2}));
  EXPECT_EQ(gpus_of(place(workstation, "gpus: [2, 0, 1], order: speed")), (Numbers{2, 1, 0}));
  Inventory box = load_machine("busy-and-broken");
  EXPECT_EQ(gpus_of(place(box, "gpus: [3, 0, 2, 1], order: topology")), (Numbers{0, 1, 2, 3}));
  box.nvlink = {{0, 1}, {0, 3}, {2, 3}};
  EXPECT_EQ(gpus_of(place(box, "gpus: all, order: topology")), (Numbers{1, 0, 3, 2}));
  box.nvlink.clear();
  std::swap(box.gpus[1].numa_node, box.gpus[2].numa_node);
  EXPECT_EQ(gpus_of(place(box, "gpus: all, order: topology")), (Numbers{0, 2, 1, 3}));
}

TEST(Placement, BadSelectorsAreBadInput) {
  const Inventory box = load_machine("busy-and-broken");
  for (const char* gpus :
       {"'1,'", "''", "gpu1", "'-1'", "3-1", "'1 2'", "'cuda:'", "'auto:0'", "'pci:3'", "'name:'", "'1.0'"}) {
    EXPECT_THAT(error_message<InputError>(box, fmt::format("gpus: {}", gpus)),
                HasSubstr("does not name a GPU"))
        << gpus;
  }
  EXPECT_THAT(error_message<InputError>(box, "gpus: [1, 'cuda:1']"),
              HasSubstr("listed twice, as '1' and as 'cuda:1'"));
  EXPECT_THAT(error_message<InputError>(box, "gpus: [1, auto]"), HasSubstr("use it alone"));
  EXPECT_THAT(error_message<InputError>(box, "gpus: 'pool:b', pools: {a: 1}"), HasSubstr("the pools are a"));
  EXPECT_THAT(error_message<InputError>(box, "gpus: 'pool:a', pools: {a: 'pool:a'}"),
              HasSubstr("contains itself"));
  Inventory twins = box;
  twins.gpus[2].uuid.replace(4, 2, "98");
  EXPECT_THAT(error_message<InputError>(twins, "gpus: GPU-98"), HasSubstr("fits 2 GPUs"));
}

TEST(Placement, RefusalsSayWhatIsThereAndWhatToType) {
  Inventory box = load_machine("busy-and-broken");
  EXPECT_THAT(
      error_message<DeviceError>(load_machine("masked"), "gpus: [0]"),
      AllOf(HasSubstr("GPU 0 (NVIDIA A100-SXM4-80GB) is hidden"), HasSubstr("try --gpus 2,3"),
            HasSubstr("CUDA_VISIBLE_DEVICES=2,3 allows GPUs 2 and 3, which CUDA calls cuda:0 and cuda:1")));
  EXPECT_THAT(error_message<DeviceError>(load_machine("too-old"), "gpus: [1, 2]"),
              HasSubstr("(Tesla K40c) has compute capability 3.5, and this build needs 7.5"));
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: [4]"),
              AllOf(HasSubstr("GPU is lost"), testing::EndsWith("try --gpus 1")));
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: [7]"),
              AllOf(HasSubstr("there is no GPU 7"), HasSubstr("GPU 3 (NVIDIA A100 80GB PCIe) is idle")));
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: all, exclude: 9"), HasSubstr("there is no GPU 9"));
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: 'name:H100'"), HasSubstr("no GPU here is 'name:H100'"));
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: [1], exclude: 1"), HasSubstr("leaves no GPU"));
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: 'auto:4'"),
              AllOf(HasSubstr("and found 3"), HasSubstr("to share a GPU, name it: --gpus 0")));
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: [0], exclusive: true"),
              HasSubstr("is used by python (pid 4444, 80100 MiB)"));
  box.gpus[1].claim = Claim::exclusive;
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: [1]"), HasSubstr("held exclusively"));
  box.gpus[2].uuid.replace(0, 3, "MIG");
  EXPECT_EQ(gpus_of(place(box, "gpus: MIG-d55")), Numbers{2});
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: [2, 3]"), HasSubstr("can only train alone"));
}

TEST(Placement, AutoTakesTheBestJoinedAmongEquals) {
  Inventory box = load_machine("busy-and-broken");
  EXPECT_EQ(gpus_of(place(box, "gpus: 'auto:2'")), (Numbers{2, 3}));
  box.nvlink.clear();
  EXPECT_EQ(gpus_of(place(box, "gpus: 'auto:2'")), (Numbers{2, 3}));
  box.nvlink = {{1, 3}};
  EXPECT_EQ(gpus_of(place(box, "gpus: 'auto:2'")), (Numbers{1, 3}));
  box.gpus[2].multiprocessors += 1;
  EXPECT_EQ(gpus_of(place(box, "gpus: 'auto:2'")), (Numbers{2, 3}));
}

TEST(Placement, ARangeTakesAsManyAsItCanJoin) {
  Inventory box = load_machine("busy-and-broken");
  EXPECT_EQ(gpus_of(place(box, "gpus: 'auto:1-4'")).size(), 1) << "a lost GPU keeps NCCL from starting";
  box.gpus.pop_back();
  EXPECT_EQ(gpus_of(place(box, "gpus: 'auto:2-4'")).size(), 3);
  EXPECT_EQ(gpus_of(place(box, "gpus: 'auto:1-2'")).size(), 2);
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: 'auto:4-8'"),
              AllOf(HasSubstr("needs 4"), HasSubstr("--wait")));
  EXPECT_THAT(error_message<DeviceError>(box, "gpus: 'auto:5-8'"), testing::Not(HasSubstr("--wait")));
  EXPECT_THAT(error_message<InputError>(box, "gpus: 'auto:3-2'"), HasSubstr("does not name a GPU"));
}

TEST(Placement, AutoSeesUseThatHasNoProcess) {
  Inventory box = load_machine("busy-and-broken");
  box.gpus[1].free_mib = 60000;
  box.gpus[2].utilization_percent = 90;
  EXPECT_EQ(gpus_of(place(box, "gpus: auto")), Numbers{3});
}

TEST(Placement, WarningsNameWhatWillBeSlow) {
  Inventory workstation = load_machine("display-card-first");
  workstation.gpus[1].pcie = {3, 4};
  workstation.gpus[1].best_pcie = {4, 16};
  workstation.gpus[2].claim = Claim::shared;
  EXPECT_THAT(place(workstation, "gpus: all").warnings,
              testing::ElementsAre(HasSubstr("equal shares"), HasSubstr("display"), HasSubstr("link of x4"),
                                   HasSubstr("another gputrain run")));
  EXPECT_THAT(place(workstation, "gpus: all, shares: auto").warnings,
              AllOf(Contains(HasSubstr("provisional")), testing::Not(Contains(HasSubstr("equal shares")))));
}

TEST(Placement, SharesDivideTheBatch) {
  const Inventory workstation = load_machine("display-card-first");
  EXPECT_EQ(batches_of(place(workstation, "gpus: all")), (Numbers{86, 85, 85}));
  EXPECT_EQ(batches_of(place(workstation, "gpus: [1, 0], shares: [3, 1]")), (Numbers{192, 64}));
  EXPECT_EQ(batches_of(place(workstation, "gpus: [1, 0], shares: [3, 1], ranks_per_gpu: 2")),
            (Numbers{96, 96, 32, 32}));
  EXPECT_EQ(batches_of(place(workstation, "gpus: [1, 0], shares: auto")), (Numbers{222, 34}));
  EXPECT_EQ(batches_of(place(workstation, "gpus: [1, 0], shares: auto", {}, 5)), (Numbers{3, 2}));
  EXPECT_THAT(error_message<InputError>(workstation, "gpus: all, shares: [3, 1]"),
              HasSubstr("has 2 weights, but the run has 3 ranks"));
  EXPECT_THAT(error_message<InputError>(workstation, "gpus: 1-2, shares: [1000, 1]"),
              HasSubstr("leaves rank 1 with 0 samples"));
}

TEST(Placement, AMemoryLimitMustLeaveRoom) {
  const Inventory workstation = load_machine("display-card-first");
  EXPECT_THAT(error_message<InputError>(workstation, "gpus: [0], memory_limit: 50%, ranks_per_gpu: 2"),
              HasSubstr("leaves a rank 1024 MiB"));
  EXPECT_THAT(place(workstation, "gpus: [1], memory_limit: 800GiB").warnings,
              Contains(HasSubstr("more than the 49140 MiB")));
  EXPECT_THAT(error_message<DeviceError>(workstation, "gpus: 0-7"), HasSubstr("try --gpus 1,2"));
}

TEST(Placement, BindingNeverLeavesTheInheritedCpus) {
  EXPECT_EQ(narrowed_to({2, 3, 8, 9, 17}, "0-3,16-19"), (Cpus{2, 3, 17}));
  EXPECT_EQ(narrowed_to({2, 3}, "3"), Cpus{3});
  EXPECT_EQ(narrowed_to({8, 9}, "0-3"), (Cpus{8, 9}));
  EXPECT_EQ(narrowed_to({8, 9}, ""), (Cpus{8, 9}));
}

// A random machine and request. It records, as it is built, which GPUs a plan may use.
class Scenario {
 public:
  explicit Scenario(unsigned seed) : random_(seed) {
    const int count = 1 + random_below(8);
    Numbers ordinals;
    const bool masked = random_below(3) == 0;
    for (int index = 0; index < count; ++index) add_gpu(index, masked && random_below(2) == 0, ordinals);
    std::shuffle(ordinals.begin(), ordinals.end(), random_);
    for (int ordinal = 0; ordinal < std::ssize(ordinals); ++ordinal)
      inventory.gpus[ordinals[ordinal]].cuda_ordinal = ordinal;
    if (masked) inventory.visible_devices = "some";

    const bool automatic = random_below(4) == 0;
    std::string gpus = automatic              ? fmt::format("auto:{}", 1 + random_below(2))
                       : random_below(4) == 0 ? "all"
                                              : random_selectors(listed);
    for (const Gpu& gpu : inventory.gpus) {
      if (gpus == "all" || (automatic && gpu.processes.empty())) listed.insert(gpu.index);
    }
    const std::array orders{"listed", "pci", "speed", "topology"};
    devices =
        fmt::format("gpus: '{}', order: {}, shares: {}, ranks_per_gpu: {}", gpus, orders.at(random_below(4)),
                    random_below(2) == 0 ? "auto" : "equal", 1 + random_below(2));
    if (random_below(3) == 0) devices += fmt::format(", exclude: '{}'", random_selectors(excluded));
    batch = 16 + random_below(500);
  }

  Inventory inventory;
  std::string devices;
  int batch = 0;
  std::set<int> listed, excluded, usable;

 private:
  int random_below(int bound) { return static_cast<int>(random_() % bound); }

  void add_gpu(int index, bool hidden, Numbers& visible) {
    Gpu gpu{.index = index,
            .uuid = fmt::format("GPU-{:x}{:07x}", index, random_below(1 << 28)),
            .pci = pci_address(0, 16 * random_below(9) + index, 0),
            .name = random_below(2) == 0 ? "Alpha" : "Beta",
            .compute_capability = random_below(8) == 0 ? 61 : 86,
            .multiprocessors = 10 + random_below(100),
            .clock_mhz = 1500,
            .numa_node = random_below(2),
            .display = random_below(6) == 0};
    if (random_below(10) == 0) gpu.error = "GPU is lost";
    if (random_below(5) == 0) gpu.processes.push_back({1, "python", 100});
    if (index > 0 && random_below(2) == 0) inventory.nvlink.emplace_back(random_below(index), index);
    if (!hidden && !gpu.error) visible.push_back(index);
    if (!hidden && !gpu.error && gpu.compute_capability == 86) usable.insert(index);
    inventory.gpus.push_back(gpu);
  }

  // Returns a list of selectors in random forms, and adds the indices of the GPUs that they match to
  // `matched`.
  std::string random_selectors(std::set<int>& matched) {
    std::string text;
    for (int left = 1 + random_below(2); left > 0; --left) {
      const Gpu& gpu = inventory.gpus[random_below(static_cast<int>(inventory.gpus.size()))];
      const std::array<std::string, 5> forms{
          std::to_string(gpu.index), gpu.uuid.substr(0, 7), "pci:" + gpu.pci,
          gpu.cuda_ordinal ? fmt::format("cuda:{}", *gpu.cuda_ordinal) : gpu.uuid, "name:" + gpu.name};
      const int form = random_below(5);
      text += forms.at(form) + (left > 1 ? "," : "");
      for (const Gpu& other : inventory.gpus) {
        if (other.index == gpu.index || (form == 4 && other.name == gpu.name)) matched.insert(other.index);
      }
    }
    return text;
  }

  std::mt19937 random_;
};

TEST(Placement, NoPlanEverHoldsAGpuThatItShouldNot) {
  int plans = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    const Scenario scenario(seed);
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, scenario.devices));
    Plan plan;
    try {
      plan = place(scenario.inventory, scenario.devices, {}, scenario.batch);
    } catch (const Error&) {
      continue;
    }
    ++plans;
    const Numbers ranks = gpus_of(plan);
    std::set<int> accounted(ranks.begin(), ranks.end());
    for (const int gpu : accounted)
      ASSERT_TRUE(scenario.listed.contains(gpu) && scenario.usable.contains(gpu) &&
                  !scenario.excluded.contains(gpu))
          << gpu;
    for (const UnusedGpu& gpu : plan.unused) {
      ASSERT_TRUE(accounted.insert(gpu.index).second && !gpu.reason.empty()) << gpu.index;
      const bool was_wanted = scenario.listed.contains(gpu.index) && scenario.usable.contains(gpu.index) &&
                              !scenario.excluded.contains(gpu.index);
      ASSERT_TRUE(!was_wanted || scenario.devices.starts_with("gpus: 'auto")) << gpu.index;
    }
    ASSERT_EQ(accounted.size(), scenario.inventory.gpus.size());
    const Numbers batches = batches_of(plan);
    ASSERT_EQ(std::accumulate(batches.begin(), batches.end(), 0), scenario.batch);
    ASSERT_GE(std::ranges::min(batches), 1);
  }
  EXPECT_GT(plans, 1200);
}

TEST(Placement, AGpuWithoutMachineCodeNeedsADriverAsNewAsTheToolkit) {
  const Requirements cuda_13_2{.cuda_minor = 2, .compiled_for = {80, 90, 100}};
  const auto obstacle = [](int capability, int driver_cuda, const Requirements& build) {
    const Gpu gpu{.cuda_ordinal = 0, .compute_capability = capability};
    return find_obstacle(gpu, {.driver_cuda = driver_cuda}, build).value_or(Obstacle{}).reason;
  };
  for (const int capability : {86, 89, 90, 103}) EXPECT_EQ(obstacle(capability, 13000, cuda_13_2), "");
  EXPECT_THAT(obstacle(120, 13000, cuda_13_2), HasSubstr("cannot compile the kernels of CUDA 13.2"));
  EXPECT_EQ(obstacle(120, 13020, cuda_13_2), "");
  EXPECT_THAT(obstacle(120, 13020, {.compiled_for = {90}, .ptx_from = {}}), HasSubstr("no machine code"));
}

}  // namespace
}  // namespace gputrain
