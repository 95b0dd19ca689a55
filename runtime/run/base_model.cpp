#include "runtime/run/base_model.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "nn/layers/lora.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/transformed.hpp"
#include "runtime/formats/tensor_scan.hpp"
#include "runtime/hub/hub_model.hpp"
#include "runtime/hub/model_source.hpp"
#include "runtime/hub/tensor_names.hpp"
#include "runtime/os/cpu_affinity.hpp"
#include "runtime/run/load_weights.hpp"

namespace gputrain {
namespace {

void rename_to_match_model(TensorFile& file, nn::Parameters parameters) {
  std::erase_if(parameters, nn::is_adapter);
  drop_wrapper_prefix(file, parameters);
  use_canonical_names(file, parameters);
}

// A run that resumes may have the base's new place in model.weights.
fs::path locate_base(const BaseModel& base, const ModelSettings& model) {
  const auto exists = [](const fs::path& source) {
    return names_hub_model(source.string()) || FileStamp::of(source).size >= 0;
  };
  if (model.base || base.kept || exists(base.source))
    return model.base.value_or(base.kept.value_or(base.source));
  if (model.weights && exists(*model.weights) && !base_named_in(open_weights(*model.weights)))
    return *model.weights;
  throw InputError(fmt::format(
      "the adapter was trained on {}, which is not there\nsay where it is now, with --set model.base=PATH",
      printable(base.source)));
}

nn::ValueSource open_base(BaseModel& base, const nn::Parameters& parameters, const ModelSettings& model) {
  if (base.source.empty()) return initial_values(parameters, base.seed, usable_cpu_count());
  const fs::path source = locate_base(base, model);
  TensorFile file = open_weights(source);
  const std::optional<std::string> checksum = checksum_of_base(file, parameters);
  if (base.checksum.empty() && checksum) base.checksum = *checksum;  // PEFT's files state none.
  if (checksum != base.checksum)
    throw InputError(
        fmt::format("{} has other weights than those that the adapter was trained on\nname a copy of those, "
                    "with --set model.base=PATH",
                    printable(source.string())));
  rename_to_match_model(file, parameters);
  if (source != base.kept) base.source = source;
  base.perishable = file_if_perishable(file);
  return values_in(file);
}

}  // namespace

std::optional<std::string> checksum_of_base(TensorFile file, const nn::Parameters& parameters) {
  rename_to_match_model(file, parameters);
  std::vector<StoredTensor> tensors;
  for (const nn::Parameter& parameter : parameters) {
    if (!parameter.is_base) continue;
    const auto stored = file.tensors.find(parameter.name);
    if (stored == file.tensors.end() || stored->second.shape != parameter.torch_shape) return std::nullopt;
    tensors.push_back(stored->second);
  }
  return fingerprint(
      fmt::format("{}", fmt::join(transformed(scan_tensors(tensors), &TensorScan::checksum), "")));
}

nn::ValueSource with_base(nn::ValueSource rest, std::optional<BaseModel>& base,
                          const nn::Parameters& parameters, const Settings& settings) {
  if (std::ranges::none_of(parameters, &nn::Parameter::is_base)) return rest;
  if (!base) settings.refuse("model.lora", "is given, and the weights hold no adapter\nremove it");
  return [rest = std::move(rest), of_base = open_base(*base, parameters, settings.model)](
             const nn::Parameter& parameter, std::int64_t first, std::span<float> values) {
    (parameter.is_base ? of_base : rest)(parameter, first, values);
  };
}

std::shared_ptr<const InputFile> file_if_perishable(const TensorFile& file) {
  return file.input && run_folder_of(file.input->path()) ? file.input : nullptr;
}

// A run replaces its files and never writes into them, so a hard link keeps the base at no cost. The link is
// made from the open file, which is the one that was read even if its run has gone on since.
void keep_base(const BaseModel& base, const fs::path& folder) {
  const fs::path kept = folder / base.name_of_copy();
  if (!base.perishable || FileStamp::of(kept).size >= 0) return;
  const std::string opened = fmt::format("/proc/self/fd/{}", base.perishable->descriptor());
  if (linkat(AT_FDCWD, opened.c_str(), AT_FDCWD, kept.c_str(), AT_SYMLINK_FOLLOW) == 0)
    return sync_to_disk(folder);
  constexpr std::size_t block_bytes = 4 << 20;
  const fs::path staged_as = own_staging_name(kept);
  StagedFile copy(staged_as, permissions_like(opened));
  for (std::uint64_t done = 0; done < base.perishable->size(); done += block_bytes)
    copy.append(base.perishable->read_string(done, block_bytes));
  copy.finish();
  commit_file(kept, staged_as);
}

}  // namespace gputrain
