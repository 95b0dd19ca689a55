// An Encoding records how the user's files were turned into tensors, and what the outputs are called. A
// weights file stores it, so that prediction treats new data as training did.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/formats/image.hpp"

namespace gputrain {

// A Column is one input column of a table.
struct Column {
  std::string name;
  std::vector<std::string> categories;  // One one-hot input per category; empty for a numeric column.
  std::optional<double> fill;           // The value that replaces a missing number.
};

struct Encoding {
  std::string format;                    // The value of data.format.
  std::vector<std::string> class_names;  // Empty if the classes have only numbers.
  std::optional<ImageRule> image;        // Set only for image folders.
  bool channels_last = false;            // True if the array files are NHWC rather than NCHW.
  // The remaining fields apply only to CSV tables.
  std::vector<Column> columns;
  std::vector<std::string> target_columns;
  std::optional<std::string> id_column;
  std::string missing = "error";  // The value of data.missing: "error", "drop" or "fill".
  std::optional<char> decimal_mark;
  std::optional<char> delimiter;  // The delimiter of the file in which `decimal_mark` was found.

  std::string class_name(std::size_t label) const {
    return label < class_names.size() ? class_names[label] : std::to_string(label);
  }
};

}  // namespace gputrain
