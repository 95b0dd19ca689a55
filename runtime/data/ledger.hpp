// Counts what a reader drops or cuts from one set of samples. The ledger writes the notes about it, and
// refuses the set if too much of it, or of one of its classes, would be lost.
#pragma once

#include <map>

#include "runtime/data/dataset.hpp"

namespace gputrain {

// One reason for which input is left out.
struct Omission {
  // The note. {count} stands for the number with its `noun`, {is} for the verb that goes with it, {set} for
  // the ledger's name, and {example} for the first example.
  std::string text;
  std::string noun;
  std::string remedy;
};

class Ledger {
 public:
  Ledger() = default;
  // `name` is the set's name in messages, such as its path.
  explicit Ledger(std::string name) : name_(std::move(name)) {}

  void keep(std::int64_t samples, const std::string& class_name = "");
  // Records `count` things that hold so many `samples`. Those are 0 for what could be no sample, and for what
  // the user has asked to leave out.
  void leave_out(const Omission& omission, std::int64_t count, std::int64_t samples,
                 const std::string& example = "", const std::string& class_name = "");

  // Appends a note for each omission. Throws InputError past data.max_left_out, except under earlier rules.
  void settle(const DataJob& job, std::vector<std::string>& notes) const;

 private:
  struct Entry {
    Omission omission;
    std::int64_t count = 0, samples = 0;
    std::string example;
  };
  struct Balance {
    std::int64_t kept = 0, lost = 0;
  };

  std::string name_;
  std::vector<Entry> entries_;
  std::map<std::string, Balance> balances_;  // By class. That of the whole set has the empty name.
};

}  // namespace gputrain
