// Reads the tables that list pictures with their targets.
#include <fmt/format.h>

#include <unordered_map>

#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/channel_sums.hpp"
#include "runtime/data/class_weights.hpp"
#include "runtime/data/data_properties.hpp"
#include "runtime/kinds/arrays/targets.hpp"
#include "runtime/kinds/pictures/image_dataset.hpp"
#include "runtime/kinds/tables/table.hpp"

namespace gputrain {
namespace {

// Returns the file that a cell names. A table that was written on Windows has backslashes between folders.
std::string path_in(const PictureOptions& options, const ArrayPair& table, std::string cell) {
  const fs::path folder = options.path.empty() ? fs::path(table.targets.name).parent_path() : options.path;
  std::ranges::replace(cell, '\\', '/');
  return (folder / cell).lexically_normal();
}

class ManifestReader {
 public:
  ManifestReader(const DataJob& job, Dataset& dataset)
      : job_(job),
        options_(job.options<PictureOptions>()),
        dataset_(dataset),
        data_(dataset.description),
        tables_(read_tables(job, options_.manifest.value())) {}

  SplitImages read() {
    const ArrayPair& val = tables_.val ? *tables_.val : tables_.train;
    data_.schema = tables_.schema;
    data_.schema.state["id_column"] = nullptr;
    if (val.masks.empty()) describe_values(val);
    stored_ = parse_file_list(job_.file_list, options_, job_.trained_schema());
    dataset_.notes = std::move(tables_.notes);
    const std::vector<ImageFile> train_files = list_files(tables_.train);
    const std::vector<ImageFile> val_files = tables_.val ? list_files(val) : std::vector<ImageFile>();
    const Split split = choose_rows(train_files, val_files);
    dataset_.properties[data_key::train_inputs_checksum] = append(tables_.train, train_files, split.train);
    const std::string val_checksum = append(val, tables_.val ? val_files : train_files, split.val);
    compare_with_stored();
    if (val.masks.empty()) measure_targets(split.train.size());
    return {{data_.schema.class_names, std::move(files_), Ledger(), val_checksum},
            static_cast<int>(split.train.size())};
  }

  SplitImages read_without_targets() {
    for (const std::string& name : tables_.train.names)
      files_.push_back({path_in(options_, tables_.train, name)});
    probe_files(files_, DataRules::current);
    check_none_is_missing();
    dataset_.notes = std::move(tables_.notes);
    return {{.files = std::move(files_)}};
  }

 private:
  void describe_values(const ArrayPair& val) {
    if (job_.use == DataUse::train && job_.data.classes)
      job_.refuse("data.classes", "is for masks, and this table names its classes\nremove it");
    data_.ignored = ignored_targets(job_, data_.schema, SampleView(val.targets, false).shape());
    const SampleView val_view(val.targets, false, data_.ignored);
    describe_targets(job_, data_.schema, SampleView(tables_.train.targets, false, data_.ignored), &val_view,
                     data_.layout);
  }

  // Returns each row's files, probed.
  std::vector<ImageFile> list_files(const ArrayPair& table) const {
    std::vector<ImageFile> files(table.names.size());
    for (std::size_t row = 0; row < files.size(); ++row) {
      files[row].path = path_in(options_, table, table.names[row]);
      if (!table.masks.empty()) files[row].mask.path = path_in(options_, table, table.masks[row]);
    }
    check_none_repeats(table, files);
    probe_files(files, DataRules::current);
    return files;
  }

  // The split depends on which pictures are copies, so a repaired picture would change it. A run therefore
  // keeps the one in its list, as long as the table has the same pictures.
  Split choose_rows(const std::vector<ImageFile>& train, const std::vector<ImageFile>& val) {
    if (stored_ && !tables_.val) {
      std::unordered_map<std::string_view, int> rows;
      for (int row = 0; row < std::ssize(train); ++row) rows[train[row].path] = row;
      Split split;
      for (int sample = 0; const ImageFile& file : stored_->list.files) {
        if (!rows.contains(file.path)) break;
        (sample++ < stored_->train_samples ? split.train : split.val).push_back(rows[file.path]);
      }
      const std::size_t found = split.train.size() + split.val.size();
      // A split by keys may have left copies out.
      if (found == stored_->list.files.size() && (found == train.size() || tables_.split_keys.rows() > 0))
        return {job_.use == DataUse::train ? split.train : std::vector<int>(), split.val};
    }
    const bool has_one_label = data_.layout.target.size() == 1 && !job_.is_regression();
    RowsToSplit rows = images_to_split(train, tables_.val ? &val : nullptr);
    if (has_one_label) rows.class_of = [&](int row) { return tables_.train.targets.at(row); };
    rows.keys = tables_.split_keys;
    rows.is_val_the_training_set = tables_.is_val_the_training_set();
    return split_rows(job_, rows, dataset_);
  }

  // Returns the rows' checksum. It leaves out the files' contents, so that a run can resume after a repair.
  std::string append(const ArrayPair& table, const std::vector<ImageFile>& files,
                     const std::vector<int>& rows) {
    Checksum checksum;
    const SampleView targets(table.targets, false, data_.ignored);
    for (const int row : rows) {
      ImageFile& file = files_.emplace_back(files[row]);
      if (table.masks.empty()) {
        file.target.resize(data_.target_bytes());
        targets.copy(std::array{row}, data_.layout.target_type,
                     reinterpret_cast<std::byte*>(file.target.data()));
      }
      const std::string entry =
          table.names[row] + '\n' + (table.masks.empty() ? file.target : table.masks[row]);
      checksum.add(std::as_bytes(std::span(entry)));
    }
    return checksum.text();
  }

  static void check_none_repeats(const ArrayPair& table, const std::vector<ImageFile>& files) {
    std::unordered_map<std::string_view, int> counts;
    std::vector<std::string> repeated;
    for (const ImageFile& file : files) {
      if (++counts[file.path] == 2) repeated.push_back(printable(file.path));
    }
    if (repeated.empty()) return;
    throw InputError(
        fmt::format("{} lists {} more than once:\n{}\nkeep one row for each; for several labels, put them in "
                    "one cell and give data.label_separator",
                    table.targets.name, counted(std::ssize(repeated), "picture"), first_lines(repeated)));
  }

  // An evaluation has only the list's last files. A run without a list can tell only which files are gone.
  void compare_with_stored() {
    const std::span<const ImageFile> listed =
        stored_ ? std::span(stored_->list.files).subspan(job_.resumes() ? 0 : stored_->train_samples)
                : std::span<const ImageFile>();
    const bool is_listed = stored_ && listed.size() == files_.size();
    if (!is_listed && !job_.resumes()) return check_none_is_missing();
    FileChanges changes = find_changes(is_listed ? listed : files_, files_, job_.rules());
    if (!is_listed && !changes.gone.empty()) {
      changes.changed_count = changes.gone.size();
      changes.example = changes.gone.front();
    }
    if (const auto refusal = changes.refusal(job_, files_.size())) throw InputError(*refusal);
    changes.add_notes(dataset_.notes);
  }

  void check_none_is_missing() const {
    std::vector<std::string> missing;
    for (const ImageFile& file : files_) {
      for (const auto& [path, stamp] :
           {std::tie(file.path, file.stamp), std::tie(file.mask.path, file.mask.stamp)}) {
        if (!path.empty() && stamp.size < 0 && FileStamp::of(path).size < 0)
          missing.push_back(printable(path));
      }
    }
    if (missing.empty()) return;
    throw InputError(
        fmt::format("the table lists {} that cannot be found:\n{}\nthe paths need their extensions, and "
                    "start from data.path, or else from the table's folder",
                    counted(std::ssize(missing), "file"), first_lines(missing)));
  }

  void measure_targets(std::size_t train_samples) {
    ChannelSums sums(data_.layout.target.c, data_.layout.target_type);
    for (const ImageFile& file : std::span(files_).first(train_samples)) {
      const auto* target = reinterpret_cast<const std::byte*>(file.target.data());
      sums.add(target, 1);
      add_class_totals(job_, target, 1, dataset_);
    }
    data_.target_normalization = sums.normalization();
  }

  const DataJob& job_;
  const PictureOptions& options_;
  Dataset& dataset_;
  DataDescription& data_;
  SourceArrays tables_;
  std::optional<SplitImages> stored_;
  std::vector<ImageFile> files_;
};

}  // namespace

SplitImages read_manifests(const DataJob& job, Dataset& dataset) {
  ManifestReader reader(job, dataset);
  return job.use == DataUse::predict ? reader.read_without_targets() : reader.read();
}

}  // namespace gputrain
