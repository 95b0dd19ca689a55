// Sweeps and comparisons, as a host makes them.
#include <set>
#include <thread>

#include "tests/embed/host_fixture.hpp"

namespace gputrain {
namespace {

class Sweeps : public HostTest {
 protected:
  Config synthetic() const {
    return Config::parse(
               "{model: mlp, data: {format: synthetic, shape: [4], samples: 64}, devices: {cpu: 2}}")
        .set_text("output.dir", path("sweep"));
  }
};

TEST_F(Sweeps, ReportEachRunAndCanBeComparedLater) {
  std::multiset<std::string> statuses;
  const Comparison result =
      sweep(synthetic(), {.sweeps = {"optimizer.lr=0,0.001,0.01"},
                          .on_status = [&](auto& run) { statuses.insert(run.status); }});
  EXPECT_EQ(statuses.count("not_started"), 3);
  EXPECT_EQ(statuses.count("completed"), 3);
  EXPECT_EQ(to_json(compare({path("sweep")})), to_json(result));
  EXPECT_THAT(to_html(result), HasSubstr("optimizer.lr"));
}

TEST_F(Sweeps, KeepTheirRunsFromMoving) {
  std::stop_source stop;
  std::jthread mover;
  std::string refusal;
  const auto ask = [&](const fs::path& run) {
    refusal = message_of<InputError>([&] { move_run(run, "0"); });
    stop.request_stop();
  };
  const auto on_event = [&](const fs::path& run, const Event& event) {
    if (std::holds_alternative<Started>(event)) mover = std::jthread(ask, run);
  };
  sweep(synthetic().set("train.epochs", "10000000"),
        {.sweeps = {"train.seed=1"}, .stop = stop.get_token(), .on_event = on_event});
  mover.join();
  EXPECT_THAT(refusal, HasSubstr("its GPUs are those of a sweep"));
}

TEST_F(Sweeps, RethrowWhatACallbackThrows) {
  const SweepOptions options{.sweeps = {"train.seed=1,2,3"}, .on_event = [](auto& /*folder*/, auto& event) {
                               if (std::holds_alternative<Started>(event)) throw std::domain_error("enough");
                             }};
  EXPECT_THROW(sweep(synthetic(), options), std::domain_error);
  EXPECT_FALSE(fs::exists(path("sweep/train.seed=3")));
}

}  // namespace
}  // namespace gputrain
