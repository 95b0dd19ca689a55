// Tables that source files add themselves to when the program starts, so that no central list names them.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace gputrain::nn {

template <class Entry>
class Registry {
 public:
  // `entry_kind`, such as "CPU kernel", names the entries in errors.
  explicit Registry(const char* entry_kind) : entry_kind_(entry_kind) {}

  void add(const std::string& name, Entry entry) {
    if (!entries_.emplace(name, std::move(entry)).second)
      throw std::logic_error("a second " + entry_kind_ + " is registered for " + name);
  }

  void replace(const std::string& name, Entry entry) { entries_.insert_or_assign(name, std::move(entry)); }

  bool contains(const std::string& name) const { return entries_.contains(name); }

  const Entry& at(const std::string& name) const {
    if (!contains(name)) throw std::logic_error("no " + entry_kind_ + " is registered for " + name);
    return entries_.at(name);
  }

  // Returns the names in alphabetical order.
  std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (const auto& entry : entries_) names.push_back(entry.first);
    return names;
  }

 private:
  std::string entry_kind_;
  std::map<std::string, Entry> entries_;
};

// A constant of this type at namespace scope calls its function before main, or when its library is loaded.
struct Registration {
  explicit Registration(void (*add_entries)()) { add_entries(); }
};

}  // namespace gputrain::nn
