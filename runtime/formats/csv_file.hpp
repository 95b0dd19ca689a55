// A CSV file as spreadsheets save it, down to cells of text. All refusals are InputErrors.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gputrain {

struct CsvFile {
  struct Record {
    std::size_t number = 0;  // as a spreadsheet counts rows
    std::vector<std::string> cells;
  };

  std::string name;
  char delimiter = ',';
  std::vector<std::string> header;
  std::vector<Record> rows;  // each as wide as the header, and none empty

  // Letter case counts only where two names differ in nothing else.
  std::optional<std::size_t> find(const std::string& column) const;
  std::size_t index_of(const std::string& column) const;
};

// The header is the first row that has all the `required` names.
CsvFile parse_csv(const std::string& name, std::string bytes, const std::vector<std::string>& required);

// Empty unless all of it is one finite number with that decimal mark, and perhaps the other between
// thousands.
std::optional<double> parse_decimal(std::string text, char decimal_mark);

// Quoted if need be. What a spreadsheet would run as a formula gets an apostrophe before it.
std::string csv_cell(const std::string& text);

}  // namespace gputrain
