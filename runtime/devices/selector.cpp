#include "runtime/devices/selector.hpp"

#include <gputrain/errors.hpp>

#include <algorithm>
#include <regex>

#include "runtime/devices/gpu_names.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_selectors = 4096;

struct Patterns {
  std::regex range{R"((\d{1,3})(?: *- *(\d{1,3}))?)"};
  std::regex cuda_ordinal{R"(cuda:(\d{1,3}))"};
  std::regex uuid{"(gpu|mig)-[0-9a-f][0-9a-f-]*"};
  std::regex pci{R"(pci:(?:0*([0-9a-f]{1,7}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.([0-7]))?)"};
  std::regex name{"name: *(.+)"};
  std::regex pool{"pool:.+"};
  std::regex automatic{R"(auto(?::([1-9]\d{0,2})(?: *- *(\d{1,3}))?)?)"};
};

class SelectorParser {
 public:
  explicit SelectorParser(const Pools& pools) : pools_(pools) {}

  std::vector<Selector> run(const Selectors& texts) {
    for (const std::string& text : texts) add(text);
    return std::move(result_);
  }

 private:
  void add(const std::string& text) {
    if (text.size() > 200 || ++entry_count_ + result_.size() > max_selectors) {
      throw InputError(
          fmt::format("a list of GPUs is past the limit of {} entries of 200 characters", max_selectors));
    }
    static const Patterns patterns;
    const std::string lowered = lowercase(text);
    std::smatch parts;
    const auto matches = [&](const std::regex& pattern) { return std::regex_match(lowered, parts, pattern); };
    const auto number = [&](int part, int fallback = 0, int base = 10) {
      return parts[part].matched ? std::stoi(parts[part], nullptr, base) : fallback;
    };
    const auto emit = [&](Selector::Kind kind, int n, std::string value = "") {
      result_.push_back({kind, n, std::move(value), printable(text)});
    };

    if (matches(patterns.range) && number(1) <= number(2, number(1))) {
      for (int index = number(1); index <= number(2, number(1)); ++index) emit(Selector::index, index);
    } else if (matches(patterns.cuda_ordinal)) {
      emit(Selector::cuda_ordinal, number(1));
    } else if (matches(patterns.uuid)) {
      emit(Selector::uuid, 0, lowered);
    } else if (matches(patterns.pci)) {
      const std::string address =
          pci_address(number(1, 0, 16), number(2, 0, 16), number(3, 0, 16), number(4));
      emit(Selector::pci, 0, parts[1].matched ? address : address.substr(address.find(':')));
    } else if (matches(patterns.name)) {
      emit(Selector::name, 0, parts[1]);
    } else if (matches(patterns.pool)) {
      add_pool(std::string(trimmed(text.substr(text.find(':') + 1))));
    } else if (lowered == "all") {
      emit(Selector::all, 0);
    } else if (matches(patterns.automatic) && number(1) <= number(2, number(1))) {
      emit(Selector::automatic, number(1, 1));
      result_.back().most = number(2, number(1, 1));
    } else {
      throw InputError(fmt::format(
          "'{}' does not name a GPU\nuse nvidia-smi's numbers (0 or 1,2 or 1-3), cuda:0, "
          "GPU-8932f9, pci:03:00.0, name:A100, "
          "pool:NAME, all, auto, auto:2 or auto:2-4\n`gputrain devices` lists them; --cpu 1 uses none",
          printable(text)));
    }
  }

  void add_pool(const std::string& name) {
    if (!pools_.contains(name)) {
      std::vector<std::string> names;
      for (const auto& pool : pools_) names.push_back(printable(pool.first));
      throw InputError(fmt::format(
          "there is no pool called '{}'\n{}\ndefine it under devices.pools, or in "
          "$XDG_CONFIG_HOME/gputrain/pools.yaml",
          printable(name), names.empty() ? "no pools are defined" : "the pools are " + listed(names, "and")));
    }
    if (std::ranges::find(open_pools_, name) != open_pools_.end())
      throw InputError(fmt::format("the pool '{}' contains itself\nlist its GPUs instead", printable(name)));
    open_pools_.push_back(name);
    for (const std::string& text : pools_.at(name)) add(text);
    open_pools_.pop_back();
  }

  const Pools& pools_;
  std::vector<std::string> open_pools_;  // The pools being expanded, to detect cycles.
  std::size_t entry_count_ = 0;
  std::vector<Selector> result_;
};

}  // namespace

bool Selector::matches(const Gpu& gpu) const {
  switch (kind) {
    case index:
      return gpu.index == number;
    case cuda_ordinal:
      return gpu.cuda_ordinal == number;
    case uuid:
      return lowercase(gpu.uuid).starts_with(value);
    case pci:
      return value.starts_with(':') ? gpu.pci.ends_with(value) : gpu.pci == value;
    case name:
      return lowercase(gpu.name).find(value) != std::string::npos;
    case all:
    case automatic:
      break;
  }
  return true;
}

std::vector<Selector> parse_selectors(const Selectors& texts, const Pools& pools) {
  return SelectorParser(pools).run(texts);
}

}  // namespace gputrain
