// Reads the tables that list pictures with their targets.
#include <fmt/format.h>

#include <unordered_map>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/data/image_pairs.hpp"
#include "runtime/data/moments.hpp"
#include "runtime/data/split.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/targets.hpp"

namespace gputrain {
namespace {

// Returns the file that a cell names. A table that was written on Windows has backslashes between folders.
std::string path_in(const Settings& settings, const ArrayPair& table, std::string cell) {
  const fs::path folder =
      settings.data.path.empty() ? fs::path(table.targets.name).parent_path() : settings.data.path;
  std::ranges::replace(cell, '\\', '/');
  return (folder / cell).lexically_normal();
}

class ManifestReader {
 public:
  ManifestReader(const Settings& settings, const DataRequest& request, RawDataset& raw)
      : settings_(settings),
        request_(request),
        raw_(raw),
        data_(raw.dataset.description),
        tables_(read_tables(settings, request)) {}

  SplitImages read() {
    const ArrayPair& val = tables_.val ? *tables_.val : tables_.train;
    data_.encoding = tables_.encoding;
    data_.encoding.id_column.reset();
    if (val.masks.empty()) describe_values(val);
    const bool has_one_label = data_.layout.target.size() == 1 && !settings_.train.is_regression();
    const Split split = split_rows(
        request_.use, settings_, std::ssize(tables_.train.names),
        tables_.val ? std::optional(std::ssize(val.names)) : std::nullopt,
        [&](int row) { return has_one_label ? tables_.train.targets.at(row) : 0; }, tables_.split_keys);
    raw_.dataset.properties[data_key::train_inputs_checksum] = append(tables_.train, split.train);
    const std::string val_checksum = append(val, split.val);
    check_none_repeats();
    check_none_is_missing();
    if (val.masks.empty()) measure_targets(split.train.size());
    return {{data_.encoding.class_names, std::move(files_), {}, val_checksum, std::move(tables_.notes)},
            static_cast<int>(split.train.size())};
  }

  SplitImages read_without_targets() {
    for (const std::string& name : tables_.train.names)
      files_.push_back({path_in(settings_, tables_.train, name)});
    check_none_is_missing();
    return {{.files = std::move(files_), .notes = std::move(tables_.notes)}};
  }

 private:
  void describe_values(const ArrayPair& val) {
    if (request_.use == DataUse::train && settings_.data.classes)
      settings_.refuse("data.classes", "is for masks, and this table names its classes\nremove it");
    data_.ignored = ignored_targets(settings_, SampleView(val.targets, false).shape());
    const SampleView val_view(val.targets, false, data_.ignored);
    describe_targets(settings_, data_.encoding, SampleView(tables_.train.targets, false, data_.ignored),
                     &val_view, data_.layout);
  }

  // Returns the rows' checksum. It leaves out the files' sizes, so that a run can resume after a repair.
  std::string append(const ArrayPair& table, const std::vector<int>& rows) {
    Checksum checksum;
    const SampleView targets(table.targets, false, data_.ignored);
    for (const int row : rows) {
      ImageFile& file = files_.emplace_back(ImageFile{path_in(settings_, table, table.names[row])});
      if (table.masks.empty()) {
        file.target.resize(data_.target_bytes());
        targets.copy(std::array{row}, data_.layout.target_type,
                     reinterpret_cast<std::byte*>(file.target.data()));
      } else {
        file.mask.path = path_in(settings_, table, table.masks[row]);
        file.mask.stamp = FileStamp::of(file.mask.path);
      }
      const std::string entry =
          table.names[row] + '\n' + (table.masks.empty() ? file.target : table.masks[row]);
      checksum.add(std::as_bytes(std::span(entry)));
    }
    return checksum.text();
  }

  void check_none_repeats() const {
    std::unordered_map<std::string_view, int> counts;
    std::vector<std::string> repeated;
    for (const ImageFile& file : files_) {
      if (++counts[file.path] == 2) repeated.push_back(printable(file.path));
    }
    if (repeated.empty()) return;
    throw InputError(
        fmt::format("{} {} more than once:\n{}\nkeep one row for each; for several labels, put them in one "
                    "cell and give data.label_separator",
                    tables_.val ? "data.train and data.val list" : tables_.train.targets.name + " lists",
                    counted(std::ssize(repeated), "picture"), first_lines(repeated)));
  }

  // A run that resumes can bear as many as one on folders can.
  void check_none_is_missing() {
    probe_files(files_, DataRules::current);
    std::vector<std::string> missing;
    for (ImageFile& file : files_) {
      for (const std::string& path : {file.path, file.mask.path}) {
        if (path.empty() || FileStamp::of(path).size >= 0) continue;
        missing.push_back(printable(path));
        file.is_left_out = true;
      }
    }
    if (missing.empty()) return;
    if (!request_.resumes || missing.size() > most_changed_files(files_.size()))
      throw InputError(
          fmt::format("the table lists {} that cannot be found:\n{}\nthe paths need their extensions, and "
                      "start from data.path, or else from the table's folder",
                      counted(std::ssize(missing), "file"), first_lines(missing)));
    tables_.notes.push_back("the data has changed: these files went missing, and will be skipped: " +
                            listed_briefly(missing, 3));
  }

  void measure_targets(std::size_t train_samples) {
    MomentSums sums(data_.layout.target.c, data_.layout.target_type);
    raw_.class_totals = empty_class_totals(settings_, data_.layout);
    for (const ImageFile& file : std::span(files_).first(train_samples)) {
      const auto* target = reinterpret_cast<const std::byte*>(file.target.data());
      sums.add(target, 1);
      add_class_totals(data_.layout, target, 1, raw_.class_totals);
    }
    data_.target_moments = sums.moments();
  }

  const Settings& settings_;
  const DataRequest& request_;
  RawDataset& raw_;
  DataDescription& data_;
  SourceArrays tables_;
  std::vector<ImageFile> files_;
};

}  // namespace

SplitImages read_manifests(const Settings& settings, const DataRequest& request, RawDataset& raw) {
  ManifestReader reader(settings, request, raw);
  return request.use == DataUse::predict ? reader.read_without_targets() : reader.read();
}

}  // namespace gputrain
