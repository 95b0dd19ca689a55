// A host program for test_embedding.py, with the config run.yaml and the raw floats x.bin and y.bin.
#include <dlfcn.h>
#include <gputrain/gputrain.hpp>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <map>
#include <utility>

#ifdef HAS_MPI
#include <mpi.h>
#endif

namespace {

using gputrain::Tensor;
using Words = std::vector<std::string>;
namespace fs = std::filesystem;

constexpr std::int64_t batch_size = 12;

class Samples {
 public:
  Samples(const char* file, gputrain::Shape shape)
      : values_(fs::file_size(file) / sizeof(float)), shape_(std::move(shape)) {
    std::ifstream(file).read(reinterpret_cast<char*>(values_.data()),
                             static_cast<std::streamsize>(fs::file_size(file)));
  }

  std::int64_t count() const { return std::ssize(values_) / each(); }
  Tensor rows(std::int64_t first, std::int64_t rows) const {
    Tensor tensor(&values_[first * each()], shape_);
    tensor.shape.insert(tensor.shape.begin(), rows);
    return tensor;
  }

 private:
  std::int64_t each() const { return Tensor(values_.data(), shape_).size(); }

  std::vector<float> values_;
  gputrain::Shape shape_;
};

Samples inputs() { return {"x.bin", {3, 4, 5}}; }
Samples targets() { return {"y.bin", {2, 4, 5}}; }
gputrain::Config config() { return gputrain::Config::load("run.yaml"); }

void step_with_squared_error(gputrain::Rank& rank, const Tensor& x, const Tensor& y) {
  const Tensor output = rank.forward(x);
  std::vector<float> gradient(output.size());
  for (std::size_t i = 0; i < gradient.size(); ++i)
    gradient[i] = 2 * (output.floats()[i] - y.floats()[i]) / static_cast<float>(gradient.size());
  rank.backward({gradient.data(), output.shape});
  rank.update();
}

// DEVICE LOSS
void run_rank(const Words& words, const gputrain::Peers& peers) {
  const fs::path own = "run-" + std::to_string(peers.rank) + ".yaml";
  gputrain::Rank rank(fs::exists(own) ? gputrain::Config::load(own) : config(), words.at(0), peers);
  const Samples x = inputs();
  const Samples y = targets();
  while (rank.steps() < 2 * x.count() / batch_size) {
    const std::int64_t first = rank.steps() * batch_size % x.count() + rank.first_row();
    if (words.at(1) == "own")
      step_with_squared_error(rank, x.rows(first, rank.rows()), y.rows(first, rank.rows()));
    else
      rank.step(x.rows(first, rank.rows()), y.rows(first, rank.rows()));
  }
  rank.save("ranks.safetensors");
}

// DEVICE LOSS RANK SIZE
void rank_by_hand(const Words& words) {
  const int number = std::stoi(words.at(2));
  const auto through_a_file = [&](void* bytes, std::size_t count) {
    const auto size = static_cast<std::streamsize>(count);
    if (number == 0) {
      std::ofstream("staged").write(static_cast<char*>(bytes), size);
      return fs::rename("staged", "broadcast");
    }
    while (!std::ifstream("broadcast").read(static_cast<char*>(bytes), size)) usleep(10'000);
  };
  run_rank(words, {number, std::stoi(words.at(3)), through_a_file});
}

void rank_under_mpi([[maybe_unused]] const Words& words) {
#ifdef HAS_MPI
  gputrain::Peers peers{.broadcast = [](void* bytes, std::size_t count) {
    MPI_Bcast(bytes, static_cast<int>(count), MPI_BYTE, 0, MPI_COMM_WORLD);
  }};
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &peers.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &peers.size);
  run_rank(words, peers);
  MPI_Finalize();
#endif
}

void train_on_arrays(const Words& /*none*/) {
  const Samples x = inputs();
  const Samples y = targets();
  std::cout << to_json(
      train(config(), {.data = gputrain::HostData{{x.rows(0, x.count()), y.rows(0, y.count())}}}));
}

// MODEL
void predict(const Words& words) {
  const Samples x = inputs();
  std::vector<float> outputs(x.count() * 40);
  gputrain::Predictor(words.at(0), "cpu").run(x.rows(0, x.count()), {outputs.data(), {x.count(), 2, 4, 5}});
  std::ofstream("outputs.bin").write(reinterpret_cast<char*>(outputs.data()), std::ssize(outputs) * 4);
}

// Its child holds copies of all its descriptors, until stdin closes.
void train_and_fork(const Words& /*none*/) {
  const auto fork_once = [has_forked = false](const gputrain::Event& event) mutable {
    if (!std::holds_alternative<gputrain::Progress>(event) || std::exchange(has_forked, true)) return;
    const pid_t child = fork();
    if (char byte = 0; child == 0) _exit(static_cast<int>(read(STDIN_FILENO, &byte, 1)));
    std::cout << child << '\n' << std::flush;
  };
  train(config(), {.on_event = fork_once});
}

// `train` or `rank`, then GPUS. It says what failed, and whether its own context is still current.
void start_cuda_first(const Words& words) {
  const auto call = [driver = dlopen("libcuda.so.1", RTLD_NOW)]<class... Arguments>(const char* name,
                                                                                    Arguments... arguments) {
    if (reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...) != 0)
      throw std::runtime_error(name);
  };
  int count = 0;
  void* own = nullptr;
  call("cuInit", 0U);
  call("cuDeviceGetCount", &count);
  for (int device = 0; device < count; ++device) call("cuDevicePrimaryCtxRetain", &own, device);
  call("cuCtxSetCurrent", own);
  try {
    if (words.at(0) == "train")
      train(config().set_text("devices.gpus", words.at(1)));
    else
      const gputrain::Rank rank(config(), words.at(1));
  } catch (const gputrain::Error& error) {
    std::cerr << error.what() << '\n';
  }
  void* current = nullptr;
  call("cuCtxGetCurrent", &current);
  std::cerr << (current == own ? "its context is current\n" : "another context is current\n");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(const Words&)> modes{
      {"rank", rank_by_hand}, {"mpi", rank_under_mpi},  {"train", train_on_arrays},
      {"predict", predict},   {"fork", train_and_fork}, {"cuda", start_cuda_first}};
  modes.at(argv[1])({argv + 2, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
