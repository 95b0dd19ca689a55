// Times a Predictor or a Rank on random samples in host memory, for waits.py. It prints the seconds of a
// second pass over them, so building and tuning are left out.
//
// usage: gputrain-host-bench DEVICE SAMPLES RUN [CONFIG]    With a config, it trains a Rank on RUN's shapes.
#include <gputrain/gputrain.hpp>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <random>

namespace {

gputrain::Shape with_rows(std::int64_t rows, gputrain::Shape sample) {
  sample.insert(sample.begin(), rows);
  return sample;
}

std::int64_t size_of(const gputrain::Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

double time_second_pass(const std::function<void()>& pass) {
  pass();
  const auto start = std::chrono::steady_clock::now();
  pass();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Input>
double measure(gputrain::Predictor& predictor, const std::string& device, std::int64_t samples,
               const char* config) {
  const gputrain::Shape shape = predictor.input_shape();
  std::vector<Input> noise(1 << 20);
  std::ranges::generate(noise,
                        [random = std::mt19937()]() mutable { return static_cast<Input>(random() % 256); });
  std::vector<Input> inputs;
  inputs.reserve(samples * size_of(shape) + noise.size());
  while (std::ssize(inputs) < samples * size_of(shape))
    inputs.insert(inputs.end(), noise.begin(), noise.end());
  if (config == nullptr) {
    const gputrain::Shape output = with_rows(samples, predictor.output_shape());
    std::vector<float> outputs(size_of(output));
    return time_second_pass([&] {
      predictor.run({inputs.data(), with_rows(samples, shape)}, {outputs.data(), output});
    });
  }
  gputrain::Rank rank(gputrain::Config::load(config), device);
  const std::vector<int> labels(rank.rows());
  return time_second_pass([&] {
    for (std::int64_t first = 0; first + rank.rows() <= samples; first += rank.rows())
      rank.step({&inputs[first * size_of(shape)], with_rows(rank.rows(), shape)},
                {labels.data(), {rank.rows()}});
  });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::runtime_error("usage: gputrain-host-bench DEVICE SAMPLES RUN [CONFIG]");
  gputrain::Predictor predictor(argv[3], argv[1]);
  const auto run = predictor.input_type() == gputrain::Tensor::uint8 ? measure<std::uint8_t> : measure<float>;
  std::cout << run(predictor, argv[1], std::stoll(argv[2]), argv[4]) << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
