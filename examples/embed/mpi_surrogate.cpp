// Each MPI rank simulates heat spreading along rods, and together they train a surrogate of the simulation.
// The loss is the program's own: the squared error, and a penalty for heat that appears or vanishes.
// The arguments name each rank's GPU, as in `mpirun -n 2 mpi-surrogate 1 2`. Without them it uses the CPU.
#include <gputrain/gputrain.hpp>
#include <mpi.h>

#include <algorithm>
#include <iostream>
#include <random>

namespace {

constexpr std::size_t cells = 16;

// With insulated ends, so the heat is conserved.
void simulate(std::span<float> rod) {
  for (int time = 0; time < 20; ++time) {
    for (std::size_t i = 0; i + 1 < cells; ++i) {
      const float flow = 0.1F * (rod[i] - rod[i + 1]);
      rod[i] -= flow;
      rod[i + 1] += flow;
    }
  }
}

// The mean over these rods, and its gradient.
float loss_of(std::span<const float> predicted, std::span<const float> simulated, std::span<float> gradient) {
  const float weight = 1 / static_cast<float>(predicted.size());
  float loss = 0;
  for (std::size_t first = 0; first < predicted.size(); first += cells) {
    float gained = 0;
    for (std::size_t i = first; i < first + cells; ++i) gained += (predicted[i] - simulated[i]) / cells;
    for (std::size_t i = first; i < first + cells; ++i) {
      const float error = predicted[i] - simulated[i];
      loss += weight * (error * error + gained * gained);
      gradient[i] = weight * 2 * (error + gained);
    }
  }
  return loss;
}

void train(const gputrain::Peers& peers, const std::string& device) {
  const auto config = gputrain::Config::parse(R"(
model: {layers: [linear: 64, tanh, linear: auto]}
data: {format: host, shape: [16], target_shape: [16]}
train: {batch_size: 64, max_steps: 600, loss: mse}
optimizer: {lr: 0.01}
schedule: cosine
)");
  gputrain::Rank rank(config, device, peers);
  const gputrain::Shape shape{rank.rows(), cells};
  std::vector<float> before(rank.rows() * cells);
  std::vector<float> gradient(before.size());
  std::mt19937 random(peers.rank);
  while (rank.steps() < 600) {
    std::ranges::generate(before, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
    std::vector<float> after = before;
    for (std::size_t first = 0; first < after.size(); first += cells)
      simulate(std::span(after).subspan(first, cells));

    const gputrain::Tensor predicted = rank.forward({before.data(), shape});
    const float loss = loss_of(predicted.floats(), after, gradient);
    rank.backward({gradient.data(), shape});
    rank.update();
    if (peers.rank == 0 && rank.steps() % 200 == 0)
      std::cout << "step " << rank.steps() << ": loss " << loss << '\n';
  }
  if (peers.rank == 0) rank.save("surrogate.safetensors");
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  gputrain::Peers peers;
  MPI_Comm_rank(MPI_COMM_WORLD, &peers.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &peers.size);
  peers.broadcast = [](void* bytes, std::size_t count) {
    MPI_Bcast(bytes, static_cast<int>(count), MPI_BYTE, 0, MPI_COMM_WORLD);
  };
  try {
    train(peers, argc > 1 ? argv[1 + peers.rank % (argc - 1)] : "cpu");
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);  // nothing else would end the other ranks
  }
  MPI_Finalize();
}
