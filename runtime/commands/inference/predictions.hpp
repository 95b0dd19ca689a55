// What `gputrain predict` finds, and the forms in which it writes that.
#pragma once

#include "runtime/commands/inference/inference.hpp"

namespace gputrain {

class Predictions {
 public:
  // Keeps the `top` likeliest classes of each input; or, with none, every value.
  Predictions(const Inference& inference, std::optional<int> top);

  static bool has_one_class(const Inference& inference);

  std::string to_csv() const;
  std::string to_npy() const;  // probabilities or values, NCHW
  friend std::string to_json(const Predictions& predictions);
  friend std::string describe(const Predictions& predictions);

 private:
  struct Guess {
    int label = 0;
    float value = 0;
  };

  void add(int sample, std::span<const float> output);
  std::vector<std::vector<std::string>> rows() const;

  const Dataset& dataset_;
  nn::LossKind loss_;
  std::optional<int> top_;
  std::size_t width_;
  std::vector<Guess> guesses_;  // width_ for each sample
};

}  // namespace gputrain
