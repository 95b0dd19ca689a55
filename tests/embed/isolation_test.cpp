// The library leaves its host as it found it. Its GPU's part of that is in gpu_test.cpp and
// test_embedding.py.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <map>
#include <thread>

#include "tests/embed/host_fixture.hpp"

namespace gputrain {
namespace {

std::ptrdiff_t entries_in(const char* folder) { return std::distance(fs::directory_iterator(folder), {}); }

class HostIsolation : public HostTest {
 protected:
  // Every entry point, with a success and a failure. `look` is called in their midst too.
  void use_everything(const std::function<void()>& look = [] {}) {
    devices();
    plan(config);
    train(config, {.on_event = [&](const Event& /*event*/) { look(); }, .overwrite = true, .data = arrays()});
    EXPECT_THROW(train(Config(config).set("optimizer.lr", "1e25"), {.overwrite = true, .data = arrays()}),
                 RunError);
    Rank rank(config, "cpu");
    step(rank, 1);
    rank.save(path("own.safetensors"));
    outputs_of(Predictor(path("own.safetensors"), "cpu"));
    look();
  }

  template <class Observe>
  void expect_unchanged(Observe observe) {
    const auto before = observe();
    use_everything([&] { EXPECT_EQ(observe(), before); });
    EXPECT_EQ(observe(), before);
  }
};

TEST_F(HostIsolation, ThrowsItsOwnErrorsForPathsThatCannotBeLookedAt) {
  fs::create_symlink("loop", path("loop"));
  EXPECT_THROW(Predictor(path("loop"), "cpu"), InputError);

  const fs::path before = fs::current_path();
  fs::create_directory(path("gone"));
  fs::current_path(path("gone"));
  fs::remove(fs::current_path());
  EXPECT_NO_THROW(Config::parse("model: mlp").set("train.epochs", "1"));
  fs::current_path(before);
}

TEST_F(HostIsolation, SetsNoHandlerAndBlocksNoSignal) {
  expect_unchanged([] {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    std::map<int, std::pair<void (*)(int), int>> states;
    for (int number = 1; number < 32; ++number) {
      struct sigaction action {};
      sigaction(number, nullptr, &action);
      states[number] = {action.sa_handler, sigismember(&blocked, number)};
    }
    return states;
  });
}

TEST_F(HostIsolation, KeepsTheEnvironmentAndTheWorkingFolder) {
  expect_unchanged([] {
    std::vector<std::string> entries{fs::current_path()};
    for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
    return entries;
  });
}

TEST_F(HostIsolation, PrintsOnlyWhenAsked) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  use_everything();
  const std::string errors = testing::internal::GetCapturedStderr();
  EXPECT_EQ(testing::internal::GetCapturedStdout() + errors, "");
  testing::internal::CaptureStderr();
  train(config, {.on_event = print_progress(), .overwrite = true, .data = arrays()});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("on 48 samples"));
}

TEST_F(HostIsolation, LeavesNoDescriptorThreadOrChild) {
  const auto descriptors = entries_in("/proc/self/fd");
  const auto threads = entries_in("/proc/self/task");
  use_everything();
  EXPECT_EQ(entries_in("/proc/self/fd"), descriptors);
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
  // The kernel lists a thread for a moment after it was joined.
  for (int i = 0; i < 500 && entries_in("/proc/self/task") > threads; ++i) usleep(10'000);
  EXPECT_LE(entries_in("/proc/self/task"), threads);
}

TEST_F(HostIsolation, DoesNotReapTheHostsChildren) {
  const pid_t child = fork();
  if (child == 0) _exit(7);
  use_everything();
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 7);
}

TEST_F(HostIsolation, WorksInAHostThatReapsEveryChild) {
  std::signal(SIGCHLD, SIG_IGN);
  use_everything();
  std::signal(SIGCHLD, SIG_DFL);
}

// libjpeg's own answer to damage is to call exit.
TEST_F(HostIsolation, ThrowsWhereALibraryWouldExit) {
  for (const char* name : {"a", "b"}) {
    fs::create_directories(path("photos") / name);
    std::ofstream(path("photos") / name / "1.jpg") << "\xff\xd8\xff\xd8 and no more";
  }
  config.set("data", "{format: images}")
      .set_text("data.path", path("photos"))
      .set("train", "{batch_size: 2}");
  EXPECT_THAT(message_of<InputError>([&] { train(config); }), HasSubstr("cannot read the image"));
}

TEST_F(HostIsolation, IgnoresTheHostsLocale) {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  train(config, {.data = arrays()});
  const std::string expected = contents_of(path("run/model.safetensors"));
  const std::locale before = std::locale::global({std::locale(), new DecimalComma()});
  train(config, {.overwrite = true, .data = arrays()});
  std::locale::global(before);
  EXPECT_TRUE(contents_of(path("run/model.safetensors")) == expected);
}

TEST_F(HostIsolation, TrainsTwiceAtOnceWithEachCallbackOnItsCallersThread) {
  std::array<std::promise<void>, 2> started;
  const std::array<std::future<void>, 2> has_started{started[0].get_future(), started[1].get_future()};
  const auto run = [&](int which) {
    const auto on_event = [&, caller = std::this_thread::get_id()](const Event& event) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      if (!std::holds_alternative<Started>(event)) return;
      started[which].set_value();
      EXPECT_EQ(has_started[1 - which].wait_for(std::chrono::minutes(1)), std::future_status::ready);
    };
    const Config own = Config(config).set_text("output.dir", path(std::to_string(which)));
    return contents_of(train(own, {.on_event = on_event, .data = arrays()}).folder / "model.safetensors");
  };
  auto other = std::async(std::launch::async, run, 1);
  const std::string weights = run(0);
  EXPECT_TRUE(!weights.empty() && weights == other.get());
}

}  // namespace
}  // namespace gputrain
