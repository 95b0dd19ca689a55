// Prints how many samples per second the loader delivers for a config. It runs no model and needs no GPU.
#include <fmt/format.h>

#include "nn/core/thread_pool.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/data/load_dataset.hpp"
#include "runtime/os/cpu_affinity.hpp"

int main(int count, char** arguments) try {
  using namespace gputrain;
  if (count != 2) throw InputError("usage: gputrain-loader-bench CONFIG");
  const Settings settings = read_settings(Config::load(arguments[1]));
  const Dataset dataset = load_dataset(settings.data_job());
  const DataDescription& data = dataset.description;
  const auto source = open_samples(data, dataset.samples);
  const std::size_t rows = settings.train.batch_size;
  std::vector<std::byte> batch(rows * data.input_bytes());
  nn::ThreadPool loaders(usable_cpu_count());
  const Stopwatch elapsed;
  std::size_t done = 0;
  for (; elapsed.seconds() < 10; done += rows) {
    const auto load = [&](std::size_t row) {
      const nn::RandomKey key = nn::RandomKey{}.at(done + row);
      source->load_input(key.below(data.layout.train_samples), key, &batch[row * data.input_bytes()]);
    };
    loaders.for_each(rows, load).get();
  }
  fmt::print("{:.0f}\n", static_cast<double>(done) / elapsed.seconds());
} catch (const std::exception& error) {
  std::fputs((std::string(error.what()) + "\n").c_str(), stderr);
  return 1;
}
