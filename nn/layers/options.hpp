// The interface through which a layer reads its options. The runtime implements it over the config, so nn/
// knows no file format.
#pragma once

#include <limits>
#include <memory>
#include <optional>

#include "nn/graph/builder.hpp"

namespace gputrain::nn {

// The numbers that an option accepts.
struct Range {
  double min = 0, max = std::numeric_limits<int>::max();
  bool excludes_min = false, excludes_max = false;
};

constexpr Range width_range{1, 1 << 24};
constexpr Range depth_range{1, 1024};
constexpr Range eps_range{1e-30, 1};
constexpr Range rate_range{.max = 1, .excludes_max = true};
constexpr int max_window_side = 4096;

// A number of channels or features. It is empty for `auto`, which means as many as the targets need.
using Width = std::optional<int>;

// Each reading function takes a key, and refuses a value that does not fit with a message that says where it
// was written. An option without a fallback is required.
class LayerOptions {
 public:
  // This key reads all that follows the layer's name, such as the 0.3 of `dropout: 0.3`.
  static constexpr auto whole = "";

  virtual ~LayerOptions() = default;

  // Refuses all other keys. If `shorthand` is given, a value in place of the map counts as that key's, so
  // that `linear: 10` means `linear: {features: 10}`.
  virtual void allow(const std::vector<std::string>& keys, const std::string& shorthand = "") = 0;
  virtual void allow_none() const = 0;
  virtual bool is_map() const = 0;
  virtual bool has(const std::string& key) const = 0;
  // Returns whether attention at this place in the model should look only backwards, unless it says
  // otherwise.
  virtual bool is_causal_by_default() const { return false; }

  virtual int integer(const std::string& key, const Range& range, std::optional<int> fallback = {}) const = 0;
  virtual float number(const std::string& key, const Range& range,
                       std::optional<double> fallback = {}) const = 0;
  virtual bool flag(const std::string& key, bool fallback) const = 0;
  virtual std::string word(const std::string& key, const std::vector<std::string>& choices,
                           const std::string& fallback) const = 0;
  // Reads a list that is not empty.
  virtual std::vector<int> integers(const std::string& key, const Range& range,
                                    const std::vector<int>& fallback) const = 0;
  // These two read a list that is required, and not empty.
  virtual std::vector<float> numbers(const std::string& key, const Range& range) const = 0;
  virtual std::vector<std::string> words(const std::string& key,
                                         const std::vector<std::string>& choices) const = 0;
  virtual Width width(const std::string& key) const = 0;
  // Reads one number, or [height, width].
  virtual Extent extent(const std::string& key, int min, std::optional<Extent> fallback = {}) const = 0;
  // Returns the options in a map within these.
  virtual std::unique_ptr<LayerOptions> nested(const std::string& key) const = 0;
  // Reads a list of layers.
  virtual std::vector<Layer> layers(const std::string& key) const = 0;

  // The message is the option's place and name, followed by `problem`, such as "must be even".
  [[noreturn]] virtual void fail(const std::string& key, const std::string& problem) const = 0;
  // The message says that the option must be `wanted`, and what it is instead.
  [[noreturn]] virtual void fail_as_not(const std::string& key, const std::string& wanted) const = 0;
};

}  // namespace gputrain::nn
