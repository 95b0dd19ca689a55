// Reads the config's `devices` section, and the user's file of named GPU pools.
#include "runtime/base/text.hpp"
#include "runtime/config/sections.hpp"

namespace gputrain {
namespace {

constexpr Range rank_count{1, 256};

Selectors read_selectors(const Value& value) {
  Selectors selectors;
  for (const Value& item : value.items()) {
    for (const std::string& part : split(item.text(), ',')) selectors.emplace_back(trimmed(part));
  }
  return selectors;
}

Pools read_pools(const Value& value) {
  Pools pools;
  for (const std::string& name : value.keys()) pools[name] = read_selectors(value[name]);
  return pools;
}

void read_memory_limit(const Value& value, DeviceSettings& devices) {
  if (!value) return;
  const std::map<std::string, double> bytes_per_unit{
      {"mib", 0x1p20}, {"gib", 0x1p30}, {"mb", 1e6}, {"gb", 1e9}};
  const auto [amount, unit] = Quantity(value.text());
  const auto known = bytes_per_unit.find(unit);
  if (amount > 0 && amount <= 100 && unit == "%") {
    devices.memory_limit_fraction = amount / 100;
  } else if (amount > 0 && amount < 1e9 && known != bytes_per_unit.end()) {
    devices.memory_limit_bytes = amount * known->second;
  } else {
    value.fail_as_not("a size like 8GiB or 4000MiB, or a part of the GPU like 40%");
  }
}

}  // namespace

DeviceSettings read_devices(const Value& section) {
  DeviceSettings devices;
  if (const Value gpus = section["gpus"]) {
    if (gpus.is_bare_number()) {
      const std::string number = gpus.text();
      gpus.fail("is a bare number, which could be a count or an index\nwrite [" + number +
                "] for nvidia-smi's GPU " + number + ", or auto:" + number + " for that many idle GPUs");
    }
    devices.gpus = read_selectors(gpus);
    if (devices.gpus->empty()) gpus.fail("is an empty list\nlist some GPUs, or use --cpu 1");
  }
  if (const Value cpu = section["cpu"]) {
    if (devices.gpus) cpu.fail("and devices.gpus are both given\nkeep one of them");
    devices.cpu_ranks = cpu.integer(rank_count);
  }
  devices.exclude = read_selectors(section["exclude"]);
  devices.pools = read_pools(section["pools"]);
  devices.order = section["order"].choice<DeviceSettings::Order>({{"listed", DeviceSettings::listed},
                                                                  {"pci", DeviceSettings::pci},
                                                                  {"speed", DeviceSettings::speed},
                                                                  {"topology", DeviceSettings::topology}});
  if (const Value shares = section["shares"]; shares.is(Node::list)) {
    for (const Value& share : shares.items()) devices.shares.push_back(share.number(positive));
  } else {
    devices.measure_shares = shares.word({"equal", "auto"}, "equal") == "auto";
  }
  devices.ranks_per_gpu = section["ranks_per_gpu"].integer(rank_count, 1);
  read_memory_limit(section["memory_limit"], devices);
  devices.exclusive = section["exclusive"].flag(false);
  devices.bind_cpus = section["bind_cpus"].flag(true);
  if (const Value fewest = section["min_gpus"]) devices.min_gpus = fewest.integer({1, 4096});
  return devices;
}

Pools read_user_pools() {
  const std::optional<fs::path> folder = xdg_folder("XDG_CONFIG_HOME", ".config");
  std::error_code error;
  if (!folder || !fs::exists(*folder / "pools.yaml", error)) return {};
  const fs::path file = *folder / "pools.yaml";
  const Node root = parse_yaml(read_file(file, "the pools", max_yaml_bytes), {file.string(), *folder});
  Resolved unused;
  return read_pools(Value(root, unused));
}

}  // namespace gputrain
