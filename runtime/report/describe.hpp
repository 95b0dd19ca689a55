// Inventories, plans and summaries as text for people.
#pragma once

#include <gputrain/train.hpp>

#include <string>

namespace gputrain {

std::string describe(const Inventory& inventory);
std::string describe(const Plan& plan);
std::string describe(const Summary& summary);

// Relative to the working folder, if it lies within it.
std::string short_path(const std::filesystem::path& path);

}  // namespace gputrain
