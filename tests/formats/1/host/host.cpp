// A host program written against the headers of version 0.1. It stands for the programs that users have
// written, so never edit it: a change that stops it from compiling or running breaks theirs too.
//
// It takes the folder in which version 0.1 saved a Rank's files, writes the same files into the working
// folder, and prints its results as lines of a name and numbers.
#include <gputrain/config.hpp>
#include <gputrain/devices.hpp>
#include <gputrain/errors.hpp>
#include <gputrain/gputrain.hpp>
#include <gputrain/layers.hpp>
#include <gputrain/predictor.hpp>
#include <gputrain/rank.hpp>
#include <gputrain/tensor.hpp>
#include <gputrain/train.hpp>

#include <concepts>
#include <fstream>
#include <iostream>

namespace {

namespace fs = std::filesystem;
namespace gt = gputrain;
using std::int64_t;
using std::optional;
using std::string;
using std::vector;

// This compiles only if every one of the fields has the type T.
template <class T, class Struct, std::same_as<T>... Fields>
constexpr bool have_type(Fields Struct::*...) {
  return true;
}

static_assert(have_type<int64_t>(&gt::GpuProcess::pid, &gt::GpuProcess::memory_mib));
static_assert(have_type<string>(&gt::GpuProcess::name));
static_assert(have_type<bool>(&gt::GpuProcess::graphics, &gt::GpuProcess::is_caller));
static_assert(have_type<int>(&gt::PcieLink::generation, &gt::PcieLink::width));
static_assert(gt::Claim::none < gt::Claim::shared && gt::Claim::shared < gt::Claim::exclusive);

static_assert(have_type<int>(&gt::Gpu::index, &gt::Gpu::compute_capability, &gt::Gpu::multiprocessors,
                             &gt::Gpu::clock_mhz));
static_assert(have_type<optional<int>>(&gt::Gpu::cuda_ordinal, &gt::Gpu::numa_node,
                                       &gt::Gpu::utilization_percent));
static_assert(have_type<string>(&gt::Gpu::uuid, &gt::Gpu::pci, &gt::Gpu::name));
static_assert(have_type<int64_t>(&gt::Gpu::memory_mib));
static_assert(have_type<optional<int64_t>>(&gt::Gpu::free_mib));
static_assert(have_type<gt::PcieLink>(&gt::Gpu::pcie, &gt::Gpu::best_pcie));
static_assert(have_type<bool>(&gt::Gpu::display));
static_assert(have_type<vector<gt::GpuProcess>>(&gt::Gpu::processes));
static_assert(have_type<gt::Claim>(&gt::Gpu::claim));
static_assert(have_type<optional<string>>(&gt::Gpu::error));
static_assert(have_type<std::map<string, int64_t>>(&gt::Gpu::properties));

static_assert(have_type<string>(&gt::Inventory::host));
static_assert(have_type<optional<string>>(&gt::Inventory::driver, &gt::Inventory::visible_devices));
static_assert(have_type<optional<int>>(&gt::Inventory::driver_cuda));
static_assert(have_type<vector<std::pair<int, int>>>(&gt::Inventory::nvlink));
static_assert(have_type<vector<gt::Gpu>>(&gt::Inventory::gpus));
static_assert(have_type<vector<string>>(&gt::Inventory::notes));
static_assert(have_type<bool>(&gt::Inventory::has_unreachable_gpu));

static_assert(have_type<int>(&gt::RankPlan::rank, &gt::RankPlan::batch, &gt::RankPlan::task));
static_assert(have_type<string>(&gt::RankPlan::host));
static_assert(have_type<optional<gt::Gpu>>(&gt::RankPlan::gpu));
static_assert(have_type<int>(&gt::UnusedGpu::index));
static_assert(have_type<string>(&gt::UnusedGpu::reason, &gt::UnusedGpu::host));
static_assert(have_type<string>(&gt::Plan::backend));
static_assert(have_type<int>(&gt::Plan::world_size, &gt::Plan::batch_size));
static_assert(have_type<vector<gt::RankPlan>>(&gt::Plan::ranks));
static_assert(have_type<vector<gt::UnusedGpu>>(&gt::Plan::unused));
static_assert(have_type<vector<string>>(&gt::Plan::warnings));

static_assert(have_type<gt::Plan>(&gt::Started::plan));
static_assert(have_type<fs::path>(&gt::Started::folder));
static_assert(have_type<string>(&gt::Started::precision));
static_assert(have_type<int64_t>(&gt::Started::parameters, &gt::Started::train_samples,
                                 &gt::Started::val_samples, &gt::Started::total_steps,
                                 &gt::Started::steps_per_epoch));
static_assert(have_type<string>(&gt::Note::text));
static_assert(have_type<int64_t>(&gt::Progress::step, &gt::Progress::epoch));
static_assert(have_type<double>(&gt::Progress::loss, &gt::Progress::lr, &gt::Progress::samples_per_s));
static_assert(have_type<bool>(&gt::Progress::logged));
static_assert(have_type<int64_t>(&gt::Validation::step, &gt::Validation::epoch, &gt::Validation::samples));
static_assert(have_type<double>(&gt::Validation::loss));
static_assert(have_type<optional<double>>(&gt::Validation::accuracy, &gt::Validation::balanced_accuracy));
static_assert(have_type<bool>(&gt::Validation::best));
static_assert(std::constructible_from<gt::Event, gt::Note>);

static_assert(have_type<double>(&gt::StepSplit::compute, &gt::StepSplit::data, &gt::StepSplit::ranks,
                                &gt::StepSplit::host));
static_assert(have_type<string>(&gt::Finding::cause, &gt::Finding::explanation));
static_assert(have_type<string>(&gt::Summary::status, &gt::Summary::backend, &gt::Summary::precision));
static_assert(have_type<int>(&gt::Summary::world_size, &gt::Summary::restarts));
static_assert(have_type<int64_t>(&gt::Summary::steps, &gt::Summary::skipped_steps,
                                 &gt::Summary::val_samples));
static_assert(have_type<double>(&gt::Summary::train_loss, &gt::Summary::step_ms, &gt::Summary::samples_per_s,
                                &gt::Summary::first_step_s, &gt::Summary::total_s));
static_assert(have_type<optional<double>>(&gt::Summary::val_loss, &gt::Summary::val_accuracy,
                                          &gt::Summary::val_balanced_accuracy));
static_assert(have_type<optional<int64_t>>(&gt::Summary::best_step, &gt::Summary::peak_device_mib,
                                           &gt::Summary::resumed_from_step));
static_assert(have_type<gt::StepSplit>(&gt::Summary::step_split_ms));
static_assert(have_type<vector<gt::Finding>>(&gt::Summary::diagnosis));
static_assert(have_type<fs::path>(&gt::Summary::folder));

static_assert(std::derived_from<gt::Error, std::runtime_error> &&
              std::derived_from<gt::InputError, gt::Error> && std::derived_from<gt::DeviceError, gt::Error> &&
              std::derived_from<gt::RunError, gt::Error>);
static_assert(std::copyable<gt::Config> && std::movable<gt::Rank> && std::movable<gt::Predictor>);

void check(bool holds, const string& what) {
  if (!holds) throw std::logic_error("expected " + what);
}

template <class Expected, class Action>
void check_throws(const string& what, Action action) {
  try {
    action();
  } catch (const Expected&) {
    return;
  }
  check(false, what);
}

template <class Number = double>
void print(const char* name, const vector<Number>& numbers) {
  std::cout << name;
  for (const Number number : numbers) std::cout << ' ' << number;
  std::cout << '\n';
}

constexpr int batch_size = 6, sample_size = 2 * 4 * 4, classes = 3;

// The values follow from `seed` by integer arithmetic, so they are the same on every machine.
struct Batch {
  explicit Batch(std::uint32_t seed, int rows = batch_size) : rows(rows) {
    for (int i = 0; i < rows * sample_size; ++i) {
      seed = seed * 1664525U + 1013904223U;
      pixels.push_back(static_cast<std::uint8_t>(seed >> 24U));
    }
    for (int row = 0; row < rows; ++row) labels.push_back(row % classes);
  }
  gt::Tensor inputs() const { return {pixels.data(), {rows, 2, 4, 4}}; }
  gt::Tensor targets() const { return {labels.data(), {rows}}; }

  int rows;
  vector<std::uint8_t> pixels;
  vector<int64_t> labels;
};

vector<gt::Layer> every_layer() {
  using namespace gt::layers;
  const Conv first{
      .channels = 4, .kernel = 3, .stride = 1, .padding = 1, .dilation = 1, .groups = 2, .bias = false};
  const Pool halve{.kernel = 2, .stride = 2, .padding = 0};
  return {conv(first),
          batch_norm(1e-3, 0.2),
          relu(),
          residual({conv({4, 1}), gelu()}),
          residual({conv({2, 1}), silu()}, {conv({2, 1, 1, 0, 1, 1, false}), batch_norm()}),
          concat({max_pool(halve), gt::layers::tanh(), upsample()}),
          upsample(2),
          avg_pool({2}),
          gt::Layer{.yaml = "max_pool: {kernel: [2, 1]}"},
          dropout(0.1),
          global_avg_pool(),
          flatten(),
          linear(8, false),
          sigmoid(),
          dropout(),
          linear(automatic)};
}

void use_tensors() {
  float floats[6] = {};
  const gt::Shape shape{2, 3};
  const gt::Tensor tensor(floats, shape, gt::Tensor::host, nullptr);
  const gt::Tensor::Type type = tensor.type;
  const gt::Tensor::Memory memory = tensor.memory;
  check(tensor.data == floats && tensor.shape == shape && type == gt::Tensor::float32 &&
            memory != gt::Tensor::device && tensor.stream == nullptr && tensor.is_writable,
        "a tensor to keep its arguments");
  check(tensor.size() == 6 && tensor.floats().size() == 6, "six values");
  const std::int32_t label = 0;
  const double real = 0;
  check(gt::Tensor(&label, {1}).type == gt::Tensor::int32 && Batch(0).targets().type == gt::Tensor::int64 &&
            gt::Tensor(&real, {1}).type == gt::Tensor::float64,
        "a tensor to have its pointer's type");
  check_throws<gt::InputError>("floats() to refuse integers", [&] { gt::Tensor(&label, {1}).floats(); });
}

void use_devices(const fs::path& stored) {
  check(gt::to_json(gt::devices()).find("\"gpus\"") != string::npos, "an inventory of this machine");
  const gt::Inventory inventory = gt::load_inventory(stored / "inventory.json");
  gt::Config config;
  config.set("model", "mlp").set("data", "{format: synthetic, shape: [1, 4, 4]}", "the host");
  config.set_text("devices.gpus", "3").set_text("train.loss", "cross_entropy", "the host");
  const gt::Config::Document& document = config.document();
  check(&document == &config.document(), "a config to have one document");
  std::ofstream("plan.json") << gt::to_json(gt::plan(config, inventory));
  config.set("devices.gpus", "[9]");
  check_throws<gt::DeviceError>("an absent GPU to be refused", [&] { gt::plan(config, inventory); });
}

// The loss is half the sum of the squared outputs, averaged over the rows.
void step_with_own_loss(gt::Rank& rank, const Batch& batch) {
  const gt::Tensor output = rank.forward(batch.inputs());
  vector<float> gradient;
  for (const float value : output.floats()) gradient.push_back(value / batch_size);
  rank.backward({gradient.data(), output.shape});
  rank.update();
}

vector<double> train_until(gt::Rank& rank, int64_t last_step) {
  vector<double> losses;
  while (rank.steps() < last_step) {
    const Batch batch(static_cast<std::uint32_t>(rank.steps()));
    if (rank.steps() % 4 == 3) {
      step_with_own_loss(rank, batch);
    } else {
      losses.push_back(rank.step(batch.inputs(), batch.targets()));
    }
  }
  return losses;
}

void use_rank(const fs::path& stored) {
  gt::Config config = gt::Config::load(stored / "rank.yaml");
  config.set_layers(every_layer());
  gt::Rank rank(config, "cpu");
  check(rank.rows() == batch_size && rank.first_row() == 0, "a lone rank to have the whole batch");
  print("losses", train_until(rank, 5));
  rank.save_checkpoint("checkpoint.safetensors");
  train_until(rank, 10);
  rank.save("model.safetensors");
  vector<float> outputs(std::size_t{batch_size} * classes);
  rank.evaluate(Batch(99).inputs(), {outputs.data(), {batch_size, classes}});
  print("evaluated", outputs);

  rank = gt::Rank(config, "cpu", gt::Peers{.rank = 0, .size = 1, .broadcast = [](void*, std::size_t) {}});
  rank.resume(stored / "checkpoint.safetensors");
  print("resumed_losses", train_until(rank, 10));
  rank.save("resumed.safetensors");
}

void use_predictor(const fs::path& stored) {
  gt::Predictor predictor(stored / "model.safetensors", "cpu");
  print("input_shape", predictor.input_shape());
  print("output_shape", predictor.output_shape());
  check(predictor.input_type() == gt::Tensor::uint8 && predictor.class_names().empty(),
        "a model of bytes, with numbered classes");
  vector<float> outputs(std::size_t{batch_size} * classes);
  predictor.run(Batch(99).inputs(), {outputs.data(), {batch_size, classes}});
  print("predicted", outputs);
}

void use_train() {
  gt::Config config = gt::Config::parse(
      "{model: {layers: [flatten, linear: auto]}, data: {format: host}, devices: {cpu: 1}, "
      "train: {epochs: 2, batch_size: 6}, output: {dir: run}}");
  check(gt::plan(config).backend == "cpu", "a plan for the CPU");
  const Batch train(1, 24), val(2);
  const gt::OnEvent show = gt::print_progress();
  vector<double> started, val_losses;
  const std::stop_source stop;
  const gt::TrainOptions options{
      .on_event =
          [&](const gt::Event& event) {
            show(event);
            if (const auto* start = std::get_if<gt::Started>(&event))
              started = {static_cast<double>(start->parameters), static_cast<double>(start->total_steps)};
            if (const auto* validation = std::get_if<gt::Validation>(&event))
              val_losses.push_back(validation->loss);
          },
      .overwrite = true,
      .resume = false,
      .max_restarts = 1,
      .stop = stop.get_token(),
      .tasks = gt::Tasks{.join_launcher = false, .nodes = std::nullopt, .node_rank = 0, .rendezvous = ""},
      .stop_when = [](const gt::Event&) { return false; },
      .data = gt::HostData{.train = {.inputs = train.inputs(), .targets = train.targets()},
                           .val = gt::LabelledArrays{val.inputs(), val.targets()}}};
  const gt::Summary summary = gt::train(config, options);
  check(summary.status == "completed" && gt::to_json(summary).find("\"completed\"") != string::npos,
        "the run to complete");
  print("parameters_and_steps", started);
  print("val_losses", val_losses);
  check_throws<gt::InputError>("a misspelt key to be refused",
                               [&] { gt::train(config.set("train.epoch", "1")); });
}

}  // namespace

int main(int argc, char** argv) try {
  check(argc == 2, "the folder of stored files as the only argument");
  std::cout.precision(9);
  use_tensors();
  use_devices(argv[1]);
  use_rank(argv[1]);
  use_predictor(argv[1]);
  use_train();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
