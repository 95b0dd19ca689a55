// How users' files become tensors, and outputs become names. A weights file carries it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/formats/image.hpp"

namespace gputrain {

struct Column {
  std::string name;
  std::vector<std::string> categories;  // an input each, which is 1 or 0; none for a number
  std::optional<double> fill;           // for a missing number
};

struct Encoding {
  std::string format;
  std::vector<std::string> class_names;  // empty where classes are only numbered
  std::optional<ImageRule> image;
  bool channels_last = false;  // of arrays
  std::vector<Column> columns;
  std::vector<std::string> target_columns;
  std::optional<std::string> id_column;
  std::string missing = "error";
  std::optional<char> decimal_mark;
  std::optional<char> delimiter;  // of the table that had this mark

  std::string class_name(std::size_t label) const {
    return label < class_names.size() ? class_names[label] : std::to_string(label);
  }
};

}  // namespace gputrain
