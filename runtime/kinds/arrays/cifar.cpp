#include "runtime/kinds/arrays/cifar.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

constexpr std::size_t cifar_image_bytes = std::size_t{3} * 32 * 32;

ArrayPair read_batches(const std::vector<fs::path>& files, std::size_t label_bytes) {
  ArrayPair pair{{files.front(), {0, 3, 32, 32}}, {files.front(), {0}}};
  for (const fs::path& file : files)
    append_cifar_records(file, read_file(file, "the CIFAR file", 1 << 30), label_bytes, pair);
  return pair;
}

std::vector<std::string> read_class_names(const fs::path& file) {
  std::vector<std::string> names;
  if (!fs::exists(file)) return names;
  for (const std::string& line : split(read_file(file, "the class names", 1 << 20), '\n')) {
    if (!trimmed(line).empty()) names.emplace_back(trimmed(line));
  }
  return names;
}

}  // namespace

void append_cifar_records(const std::string& name, std::string_view bytes, std::size_t label_bytes,
                          ArrayPair& pair) {
  const std::size_t record = label_bytes + cifar_image_bytes;
  if (bytes.empty() || bytes.size() % record != 0)
    throw InputError(
        fmt::format("{} is truncated, or not made of CIFAR's records of {} bytes\ncopy or download it again",
                    name, record));
  for (; !bytes.empty(); bytes.remove_prefix(record)) {
    pair.targets.bytes.push_back(bytes[label_bytes - 1]);  // CIFAR-100's fine label follows its coarse one.
    pair.inputs.bytes.insert(pair.inputs.bytes.end(), bytes.begin() + label_bytes, bytes.begin() + record);
  }
  pair.inputs.dimensions.front() = pair.targets.dimensions.front() = std::ssize(pair.targets.bytes);
}

SourceArrays read_cifar(const ConfigKeys& config, const fs::path& root) {
  for (const fs::path& folder : {root, root / "cifar-10-batches-bin", root / "cifar-100-binary"}) {
    const bool is_cifar100 = fs::exists(folder / "train.bin");
    if (!is_cifar100 && !fs::exists(folder / "data_batch_1.bin")) continue;
    std::vector<fs::path> batches;
    for (int batch = 1; batch <= (is_cifar100 ? 1 : 5); ++batch)
      batches.push_back(folder / (is_cifar100 ? "train.bin" : fmt::format("data_batch_{}.bin", batch)));
    SourceArrays sources{read_batches(batches, is_cifar100 ? 2 : 1)};
    if (const fs::path test = folder / (is_cifar100 ? "test.bin" : "test_batch.bin"); fs::exists(test))
      sources.val = read_batches({test}, is_cifar100 ? 2 : 1);
    sources.schema.class_names =
        read_class_names(folder / (is_cifar100 ? "fine_label_names.txt" : "batches.meta.txt"));
    return sources;
  }
  config.refuse("data.path", fmt::format("is {}, which has neither data_batch_1.bin nor train.bin\nget "
                                         "CIFAR's \"binary version\"; torchvision "
                                         "downloads the pickled one for Python",
                                         root.string()));
}

}  // namespace gputrain
