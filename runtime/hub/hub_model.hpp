// Fetches files from the Hugging Face Hub into the cache that huggingface_hub uses too.
#pragma once

#include <string>

#include "runtime/base/files.hpp"

namespace gputrain {

// Returns whether the text has the form "hf:…", rather than being a path.
inline bool names_hub_model(std::string_view text) { return text.starts_with("hf:"); }

// A model on the Hub, at one commit. Every function throws InputError.
class HubModel {
 public:
  // `name` is "hf:OWNER/NAME", with an optional "@REVISION". Unless that is a commit, this asks the Hub for
  // it, or else the cache.
  explicit HubModel(const std::string& name);

  // Returns the name with the commit as its revision.
  std::string pinned_name() const { return "hf:" + repository_ + "@" + commit_; }
  bool is_cached(const std::string& file) const;
  // Returns whether the model has such a file. The cache remembers if it does not.
  bool has(const std::string& file) const;
  // Returns the file's place in the cache. Of several processes that want it, only one downloads it.
  fs::path fetch(const std::string& file) const;

 private:
  std::string find_commit(const std::string& revision) const;
  std::string url_of(const std::string& revision, const std::string& file) const;

  std::string repository_;
  fs::path cache_;  // This model's folder in the cache.
  std::string commit_;
};

}  // namespace gputrain
