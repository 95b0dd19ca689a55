// An Encoding records how the user's files were turned into tensors, and what the outputs are called. A
// weights file stores it, so that prediction treats new data as training did.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/formats/dates.hpp"
#include "runtime/formats/image.hpp"

namespace gputrain {

// The rules by which files become samples have versions, and a model keeps those that it was trained with.
// docs/predicting.md lists the differences.
enum class DataRules { original = 1, version_2, version_3, current = version_3 };

// A date counts as the days since `origin`, so that 32 bits can tell its seconds apart.
struct DateRule {
  DateOrder order = DateOrder::unknown;
  double origin = 0;  // In days since 1970 began.
};

struct MaskRule {
  bool white_is_one = false;  // True if the masks have only 0 and 255.
};

// A Column is one input column of a table.
struct Column {
  std::string name;
  std::vector<std::string> categories;  // One one-hot input per category; empty for a numeric column.
  std::optional<double> fill;           // The value that replaces a missing number.
  std::optional<DateRule> dates;

  // Returns the number of the model's inputs that this column fills.
  int width() const { return categories.empty() ? 1 : static_cast<int>(categories.size()); }
};

// A TextRule says how text becomes tokens.
struct TextRule {
  std::string tokenizer;    // The contents of tokenizer.json. If it is empty, the tokens are the bytes.
  std::string end_token;    // Its name, if the tokenizer's configuration states one.
  std::string chat_format;  // "chatml" or "llama3", or empty if it is neither.
  std::string system_prompt;
  // The template that came with the tokenizer, which an export hands on. It is dropped when a model trains on
  // conversations, since gputrain then renders them in its own way.
  std::string chat_template;
};

struct Encoding {
  std::string format;                    // The value of data.format.
  std::vector<std::string> class_names;  // Empty if the classes have only numbers.
  std::optional<ImageRule> image;        // Set only for image folders.
  bool channels_last = false;            // True if the array files are NHWC rather than NCHW.
  DataRules rules = DataRules::current;
  std::optional<std::string> ignore_label;
  bool has_tokens = false;
  int end_token = -1;            // The value of data.end_token, or negative.
  bool has_examples = false;     // Whether the text was prompts or conversations, and not documents.
  std::optional<TextRule> text;  // Set if the tokenizer of a language model is known.
  bool is_signal = false;
  std::optional<MaskRule> masks;  // Set if the targets of pictures are masks.
  // The remaining fields apply only to CSV tables, and to manifests of pictures.
  std::optional<std::string> image_column, label_separator;
  std::vector<Column> columns;
  std::vector<std::string> target_columns;
  std::optional<std::string> id_column;
  std::string missing = "error";  // The value of data.missing: "error", "drop" or "fill".
  std::optional<char> decimal_mark;
  std::optional<char> delimiter;  // The delimiter of the file in which `decimal_mark` was found.
  std::optional<std::vector<std::string>> missing_values;
  std::optional<std::string> text_encoding;  // The value of data.encoding.
  std::optional<int> headerless_columns;     // The training table's number of columns, if it had no header.

  std::string class_name(std::size_t label) const {
    return label < class_names.size() ? class_names[label] : std::to_string(label);
  }
  // Returns the names of the model's outputs, or none if they have only numbers.
  const std::vector<std::string>& output_names() const {
    return class_names.empty() ? target_columns : class_names;
  }
};

// An IndexMap says, for each input or output of a model, where the starting weights have it.
struct IndexMap {
  static constexpr int absent = -1;

  int stored_count = 0;  // How many the starting weights have.
  std::vector<int> sources;
};

// Matches a table's inputs. `now` has the columns of `stored`, perhaps with further categories at their ends.
IndexMap match_inputs(const Encoding& stored, const Encoding& now);
// Matches outputs by their names.
IndexMap match_names(const std::vector<std::string>& stored, const std::vector<std::string>& now);

}  // namespace gputrain
