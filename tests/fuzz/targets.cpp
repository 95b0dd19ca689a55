#include "tests/fuzz/targets.hpp"

#include <sys/mman.h>

#include <fstream>
#include <numeric>

#include "runtime/base/hash.hpp"
#include "runtime/base/temporary_files.hpp"
#include "runtime/base/text.hpp"
#include "runtime/comm/rendezvous.hpp"
#include "runtime/commands/sweep/sweep_points.hpp"
#include "runtime/commands/text/prompts.hpp"
#include "runtime/devices/selector.hpp"
#include "runtime/formats/text_file.hpp"
#include "runtime/hub/peft_adapter.hpp"
#include "runtime/kinds/arrays/array_dataset.hpp"
#include "runtime/kinds/pictures/decoders/decode.hpp"
#include "runtime/kinds/pictures/image_resize.hpp"
#include "runtime/kinds/tables/table.hpp"
#include "runtime/kinds/text/text_files.hpp"
#include "runtime/kinds/text/token_file.hpp"
#include "runtime/os/cpu_affinity.hpp"
#include "runtime/os/slurm_job.hpp"
#include "runtime/report/describe.hpp"
#include "runtime/run/checkpoint.hpp"
#include "runtime/run/summary.hpp"
#include "runtime/worker/tuning_file.hpp"

namespace gputrain {
namespace {

class MemoryFile {
 public:
  explicit MemoryFile(const std::string& bytes) : file_(memfd_create("fuzz", 0)) {
    checked(write(file_.get(), bytes.data(), bytes.size()), "fill a file");
  }
  fs::path path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

 private:
  FileDescriptor file_;
};

void read_config(const std::string& bytes) {
  const Settings settings = read_settings(Config::parse(bytes));
  check_resolves_to_itself(settings);
  parse_selectors(settings.devices.gpus.value_or(Selectors{}), settings.devices.pools);
}

void plan_for_inventory(const std::string& bytes) {
  const Inventory inventory = load_inventory(MemoryFile(bytes).path());
  describe(inventory);
  static const Config config = Config::parse(
      "{model: mlp, data: {format: synthetic, shape: [1]}, devices: {gpus: all, order: topology, shares: "
      "auto}}");
  describe(plan(config, inventory));
}

void decode_ends(const Array& array) {
  array.at(0);
  array.at(array.size() - 1);
}

// The checksum is corrected first, or the fuzzer would reach nothing behind it.
void read_checkpoint(std::string bytes) {
  constexpr std::size_t checksum_start = 37;
  if (bytes.size() >= checksum_start + 8) {
    bytes.replace(checksum_start, 8, "00000000");
    bytes.replace(checksum_start, 8, fingerprint(bytes));
  }
  const nn::Parameters parameters{
      {.name = "1.bias", .role = nn::Role::bias, .shape = nn::vector_shape(2), .torch_shape = {2}}};
  const nn::HostValues weights(
      parameters, CheckpointFile(MemoryFile(bytes).path()).contents(parameters).snapshot.weights);
}

void read_weights(const std::string& bytes) {
  const MemoryFile memory(bytes);
  const TensorFile file = open_safetensors(memory.path());
  for (const auto& [name, tensor] : file.tensors) {
    if (std::ranges::count(tensor.shape, 0) > 0) continue;
    std::vector<float> values(
        std::accumulate(tensor.shape.begin(), tensor.shape.end(), std::size_t{1}, std::multiplies{}));
    tensor.read(0, values);
  }
  read_model_file(memory.path());
}

void read_meeting_texts(const std::string& bytes) {
  RendezvousInfo::parse(bytes);
  PeerHello::parse(bytes);
  Address::parse(bytes);
}

void read_table(const std::string& bytes) {
  static const Settings settings =
      read_settings(Config::parse("{model: mlp, data: {format: csv, train: x, target: y}}"));
  const MemoryFile file(bytes);
  read_tables(settings.data_job(), {.train = file.path(), .targets = {"y"}, .missing = "fill"});
}

void read_picture(const std::string& bytes) {
  const auto box_in = [&](int width, int height) { return random_box(width, height, {bytes.size()}); };
  const Image image = decode_image(bytes, {32, box_in, 1 << 18});
  decode_image(bytes, {.max_pixels = 1 << 18, .drops_alpha = true, .shows_indices = true});
  std::array<std::uint8_t, 75> crop{};
  resize_box(image.pixels(), box_in(image.width, image.height), {.size = {5, 5}}, crop.data());
  crop_centre(image.pixels(), {.size = {5, 5}, .is_bicubic = true}, crop.data());
}

// These readers go by the names of files.
fs::path write_named(const char* name, const std::string& bytes) {
  static const ScratchFolder folder;
  const fs::path file = fs::path(folder.path()) / name;
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

void read_token_file(const std::string& bytes) {
  const TokenFile file(write_named("tokens.bin", bytes));
  std::vector<int> tokens(file.size());
  file.read(0, tokens, 50'000);
}

void read_published_config(const std::string& bytes) {
  const fs::path folder = write_named("config.json", bytes).parent_path();
  write_named("model.safetensors", std::string("\2\0\0\0\0\0\0\0{}", 10));
  check_resolves_to_itself(
      read_settings(Config::parse("data: {format: synthetic, shape: [8]}").set_text("model.from", folder)));
}

void read_tokenizer(const std::string& bytes) {
  const TextCodec codec({.tokenizer = bytes, .chat_format = "chatml"});
  for (const bool is_chat : {false, true})
    codec.tokenizer().decode(codec.encode_prompt(make_prompt("It's 12  abab\u00e9<s>\n", is_chat, "").item));
}

// The first byte chooses the file's name.
void read_texts(const std::string& bytes) {
  static const TextCodec codec({.chat_format = "llama3"});
  const fs::path file =
      write_named(bytes.starts_with('{') || bytes.starts_with('[') ? "text.json" : "text.txt", bytes);
  tokenize_files({file}, {}, codec,
                 [](TokenizedItem& item) { codec.add_start_and_end(item, DataRules::current); });
}

// The template is the bytes up to the first zero. Any after it are the row that it gets.
void run_template(const std::string& bytes) {
  const std::size_t end = std::min(bytes.find('\0'), bytes.size());
  const std::string row =
      end < bytes.size() ? bytes.substr(end + 1) : R"({"system": "s", "tools": [{"name": "f"}], "messages": [
      {"role": "user", "content": " \u00e9 q"}, {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"k": [1.5, null]}}}]},
      {"role": "tool", "content": "1"}, {"role": "assistant", "content": "<think>r</think>a"}]})";
  const TextCodec codec(
      {.chat_template = to_utf8("template", bytes.substr(0, end), {}, "UTF-8"), .date = "2025-01-31"});
  Tokenizer::Encoder encoder(codec.tokenizer());
  const TokenizedItem item = codec.encode(parse_text_item(row, {}, false), encoder);
  if (item.kind != TextItem::document && item.is_learned.size() != item.tokens.size())
    throw std::logic_error("a token has no mark");
}

void read_peft_config(const std::string& bytes) {
  const fs::path folder = write_named(peft_config_name, bytes).parent_path();
  TensorFile file;
  file.tensors["model.layers.0.mlp.up_proj.lora_A.weight"] = {};
  PeftAdapter({folder, nullptr, [&](const std::string& name) { return folder / name; }}).lora_section(file);
}

void read_lists(const std::string& bytes) {
  tasks_on_node(bytes, 3);
  split_values(bytes);
  narrowed_to({0, 1, 5}, bytes);
}

}  // namespace

const std::map<std::string, std::function<void(const std::string&)>>& fuzz_targets() {
  using Bytes = const std::string&;
  static const std::map<std::string, std::function<void(Bytes)>> targets{
      {"checkpoint", read_checkpoint},
      {"cifar",
       [](Bytes bytes) {
         ArrayPair pair{{.dimensions = {0}}, {.dimensions = {0}}};
         append_cifar_records("fuzz", bytes, 2, pair);
       }},
      {"config", read_config},
      {"csv", read_table},
      {"dates", [](Bytes bytes) { parse_date(bytes, static_cast<DateOrder>(bytes.size() % 4)); }},
      {"idx", [](Bytes bytes) { decode_ends(read_idx(MemoryFile(bytes).path(), bytes.size() % 2 << 30)); }},
      {"image", read_picture},
      {"inventory", plan_for_inventory},
      {"lists", read_lists},
      {"meeting", read_meeting_texts},
      {"npy", [](Bytes bytes) { decode_ends(read_npy(MemoryFile(bytes).path(), bytes.size() % 3 << 30)); }},
      {"peft", read_peft_config},
      {"published", read_published_config},
      {"safetensors", read_weights},
      {"selectors",
       [](Bytes bytes) {
         parse_selectors(split(bytes, ','), {{"a", {"0", "pool:a"}}, {"b", {"1-2"}}});
       }},
      {"summary", [](Bytes bytes) { describe(parse_summary(bytes).value_or(Summary{})); }},
      {"template", run_template},
      {"text", read_texts},
      {"tokenizer", read_tokenizer},
      {"tokens", read_token_file},
      {"tuning", [](Bytes bytes) { parse_tuning_file(bytes); }},
  };
  return targets;
}

bool run_fuzz_target(const std::string& name, const std::string& bytes) try {
  fuzz_targets().at(name)(bytes);
  return true;
} catch (const InputError&) {
  return false;  // This is the right answer to bad input.
} catch (const DeviceError&) {
  return false;  // This is the right answer to an inventory without a usable GPU.
}

void check_resolves_to_itself(const Settings& settings) {
  std::string again;
  try {
    again = read_settings(Config::parse(settings.resolved_yaml)).resolved_yaml;
  } catch (const InputError& error) {
    again = error.what();
  }
  if (again != settings.resolved_yaml)
    throw std::logic_error(settings.resolved_yaml + "resolves to\n" + again);
}

}  // namespace gputrain
