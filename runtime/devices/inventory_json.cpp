#include "runtime/devices/inventory_json.hpp"

#include <gputrain/errors.hpp>

#include <algorithm>
#include <set>

#include "runtime/base/files.hpp"
#include "runtime/devices/gpu_names.hpp"
#include "runtime/devices/usability.hpp"

namespace gputrain {
namespace {

constexpr std::size_t max_inventory_bytes = 4 << 20;
constexpr std::array claim_names{"none", "shared", "exclusive"};

// Reads the fields of one JSON object. Its errors give the path of the bad field.
class ObjectReader {
 public:
  ObjectReader(const Json& object, std::string path) : object_(object), path_(std::move(path)) {
    if (!object.is_object())
      throw InputError((path_.empty() ? "its top level" : path_) + " is not an object");
  }

  template <class T>
  std::optional<T> optional(const char* key) const {
    try {
      return optional_at<T>(object_, key);
    } catch (const Json::exception&) {
      fail(key, "has the wrong type");
    }
  }

  template <class T>
  T get(const char* key) const {
    return optional<T>(key).value_or(T{});
  }

  void require(std::initializer_list<const char*> keys) const {
    for (const char* key : keys) {
      if (!object_.contains(key)) fail(key, "is missing");
    }
  }

  std::vector<ObjectReader> list(const char* key) const {
    std::vector<ObjectReader> items;
    if (!optional<std::vector<Json>>(key)) return items;
    for (const Json& item : object_[key])
      items.emplace_back(item, fmt::format("{}[{}]", field_path(key), items.size()));
    return items;
  }

  [[noreturn]] void fail(const char* key, const std::string& problem) const {
    throw InputError(field_path(key) + " " + problem);
  }

 private:
  std::string field_path(const char* key) const { return path_.empty() ? key : path_ + "." + key; }

  const Json& object_;
  std::string path_;
};

PcieLink read_pcie_link(const ObjectReader& gpu, const char* key) {
  auto link = gpu.get<std::map<std::string, int>>(key);
  return {link["generation"], link["width"]};
}

int read_capability(const ObjectReader& gpu) {
  const auto text = gpu.optional<std::string>("compute_capability");
  if (!text) return 0;
  const double value = parse_number<double>(*text).value_or(0);
  if (!(value >= 1 && value < 100)) gpu.fail("compute_capability", "is not like \"8.6\"");
  return static_cast<int>(std::lround(10 * value));
}

Gpu read_gpu(const ObjectReader& fields) {
  fields.require({"index", "cuda_ordinal", "uuid", "name", "compute_capability"});
  const std::ptrdiff_t claim =
      std::ranges::find(claim_names, fields.optional<std::string>("claim").value_or("none")) -
      claim_names.begin();
  if (claim == std::ssize(claim_names)) fields.fail("claim", "is not none, shared or exclusive");
  Gpu gpu{.index = fields.get<int>("index"),
          .cuda_ordinal = fields.optional<int>("cuda_ordinal"),
          .uuid = fields.get<std::string>("uuid"),
          .pci = lowercase(fields.get<std::string>("pci")),
          .name = fields.get<std::string>("name"),
          .compute_capability = read_capability(fields),
          .memory_mib = fields.get<int>("memory_mib"),
          .free_mib = fields.optional<int>("free_mib"),
          .multiprocessors = fields.get<int>("multiprocessors"),
          .clock_mhz = fields.get<int>("clock_mhz"),
          .numa_node = fields.optional<int>("numa_node"),
          .utilization_percent = fields.optional<int>("utilization_percent"),
          .pcie = read_pcie_link(fields, "pcie"),
          .best_pcie = read_pcie_link(fields, "best_pcie"),
          .display = fields.get<bool>("display"),
          .claim = static_cast<Claim>(claim),
          .error = fields.optional<std::string>("error"),
          .properties = fields.get<std::map<std::string, std::int64_t>>("properties"),
          .reserved_mib = fields.get<int>("reserved_mib"),
          .claimants = fields.get<std::vector<Claimant>>("claimants")};
  forget_placeholder_link(gpu);
  for (const ObjectReader& process : fields.list("processes")) {
    const auto name = process.get<std::string>("name");
    const bool is_display_server = name == "Xorg" || name == "Xwayland" || name == "gnome-shell";
    gpu.processes.push_back({process.get<std::int64_t>("pid"), name, process.get<int>("memory_mib"),
                             process.optional<bool>("graphics").value_or(is_display_server)});
  }
  return gpu;
}

}  // namespace

void to_json(Json& json, const Gpu& gpu) {
  const auto if_known = [](const PcieLink& link) { return link.width == 0 ? Json() : Json(link); };
  json = {{"index", gpu.index},
          {"cuda_ordinal", gpu.cuda_ordinal},
          {"uuid", gpu.uuid},
          {"pci", gpu.pci},
          {"name", gpu.name},
          {"compute_capability",
           gpu.compute_capability == 0 ? Json() : Json(capability_text(gpu.compute_capability))},
          {"memory_mib", gpu.memory_mib},
          {"free_mib", gpu.free_mib},
          {"reserved_mib", gpu.reserved_mib},
          {"multiprocessors", gpu.multiprocessors},
          {"clock_mhz", gpu.clock_mhz},
          {"numa_node", gpu.numa_node},
          {"utilization_percent", gpu.utilization_percent},
          {"pcie", if_known(gpu.pcie)},
          {"best_pcie", if_known(gpu.best_pcie)},
          {"display", gpu.display},
          {"processes", gpu.processes},
          {"claim", claim_names.at(static_cast<std::size_t>(gpu.claim))},
          {"claimants", gpu.claimants},
          {"error", gpu.error},
          {"properties", gpu.properties}};
}

void from_json(const Json& json, Gpu& gpu) { gpu = read_gpu({json, ""}); }

Json inventory_to_json(const Inventory& inventory) {
  return {{"host", inventory.host},
          {"driver", inventory.driver},
          {"driver_cuda", inventory.driver_cuda},
          {"visible_devices", inventory.visible_devices},
          {"nvlink", inventory.nvlink},
          {"gpus", inventory.gpus},
          {"notes", inventory.notes},
          {"has_unreachable_gpu", inventory.has_unreachable_gpu}};
}

Inventory inventory_from_json(const Json& json) {
  const ObjectReader fields(json, "");
  fields.require({"gpus"});
  Inventory inventory{fields.get<std::string>("host"),
                      fields.optional<std::string>("driver"),
                      fields.optional<int>("driver_cuda"),
                      fields.optional<std::string>("visible_devices"),
                      fields.get<std::vector<std::pair<int, int>>>("nvlink"),
                      {},
                      fields.get<std::vector<std::string>>("notes"),
                      fields.get<bool>("has_unreachable_gpu")};
  std::set<std::string> uuids;
  for (const ObjectReader& gpu : fields.list("gpus")) {
    const std::string& uuid = inventory.gpus.emplace_back(read_gpu(gpu)).uuid;
    if (!uuid.empty() && !uuids.insert(uuid).second) gpu.fail("uuid", "is that of an earlier GPU");
  }
  return inventory;
}

Inventory load_inventory(const fs::path& file) {
  const std::optional<Json> json = parse_json(read_file(file, "the inventory", max_inventory_bytes));
  try {
    if (!json) throw InputError("it is not JSON in UTF-8, or is nested too deeply");
    return inventory_from_json(*json);
  } catch (const InputError& error) {
    throw InputError(fmt::format(
        "{} is not an inventory: {}\nmake one with `gputrain devices --json` on the machine to plan for",
        file.string(), error.what()));
  }
}

std::string to_json(const Inventory& inventory) {
  Json json = inventory_to_json(inventory);
  for (std::size_t i = 0; i < inventory.gpus.size(); ++i) {
    const std::optional<Obstacle> unusable =
        find_obstacle(inventory.gpus[i], inventory, Requirements::of_this_build());
    json["gpus"][i]["usable"] = !unusable;
    json["gpus"][i]["why_not"] = unusable ? Json(unusable->reason) : Json();
  }
  return json_text(json, 2);
}

}  // namespace gputrain
