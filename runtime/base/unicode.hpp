// Compares text as people read it, whichever of Unicode's equivalent spellings a program has chosen.
#pragma once

#include <string>
#include <string_view>

namespace gputrain {

// Returns the composed form (NFC), in which a letter and its accent are one character. macOS often writes
// them as two. Text that is not UTF-8 is returned unchanged.
std::string composed(std::string_view text);

// Returns the composed form with letter case and variants such as full-width letters folded, for lenient
// comparisons.
std::string case_folded(std::string_view text);

// These remove the characters that Unicode counts as white space from one end of the text.
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace gputrain
