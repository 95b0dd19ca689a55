// Parses dates and times in the spellings that spreadsheets write.
#pragma once

#include "runtime/base/json.hpp"

namespace gputrain {

// The order of day, month and year in a date like 01/02/03. One that starts with four digits or names its
// month needs none.
enum class DateOrder { unknown, dmy, mdy, ymd };
NLOHMANN_JSON_SERIALIZE_ENUM(DateOrder, {{DateOrder::unknown, "auto"},
                                         {DateOrder::dmy, "dmy"},
                                         {DateOrder::mdy, "mdy"},
                                         {DateOrder::ymd, "ymd"}})

// Returns the days since 1970 began, in UTC if the text has a zone. A time without a date is a part of a day.
// Returns nothing for any other text, and for a date that needs an order if that is unknown.
std::optional<double> parse_date(const std::string& text, DateOrder order);

}  // namespace gputrain
