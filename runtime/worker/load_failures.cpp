#include "runtime/worker/load_failures.hpp"

#include "runtime/data/sample_source.hpp"

namespace gputrain {

void LoadFailures::record(std::int64_t step, int sample, const std::string& error) {
  const std::lock_guard lock(mutex_);
  pending_[step].emplace(sample, error);
}

bool LoadFailures::has_failed(std::int64_t step, int sample) {
  const std::lock_guard lock(mutex_);
  return pending_.contains(step) && pending_[step].contains(sample);
}

bool LoadFailures::are_too_many(std::int64_t step) {
  const std::lock_guard lock(mutex_);
  return pending_.contains(step) &&
         std::ssize(skipped_) + std::ssize(only_new(pending_[step])) > data_.skips_allowed.value_or(0);
}

LoadFailures::Errors LoadFailures::only_new(Errors errors) const {
  std::erase_if(errors, [&](const auto& error) { return skipped_.contains(error.first); });
  return errors;
}

std::optional<std::string> LoadFailures::settle(std::int64_t step, const Group& group,
                                                const std::function<void(const std::string&)>& on_note) {
  std::string own;
  {
    const std::lock_guard lock(mutex_);
    Errors errors = only_new(std::move(pending_[step]));
    pending_.erase(step);
    // One more than is allowed is enough to stop the run.
    while (std::ssize(errors) > data_.skips_allowed.value_or(0) + 1) errors.erase(std::prev(errors.end()));
    if (!errors.empty()) Json::to_cbor(errors, own);
  }
  Errors all;
  for (const std::string& bytes : group.gather(own)) {
    if (!bytes.empty()) all.merge(Json::from_cbor(bytes).get<Errors>());
  }
  for (const auto& [sample, error] : all) {
    if (std::ssize(skipped_) == data_.skips_allowed.value_or(0))
      return data_.skips_allowed && data_.layout.train_samples > 0 ? with_advice_to_skip(error) : error;
    skipped_.insert(sample);
    on_note(note_of_skip(data_, error));
  }
  return std::nullopt;
}

}  // namespace gputrain
