// The languages that a model can be told to speak: their codes, and their abbreviations.
#pragma once

#include <string>
#include <string_view>

namespace tp {

// Of a code such as "zh", "en-US" or "pt_BR". Anything else is left as it is.
std::string language_name(std::string_view given);
// Two letters, from a name or a code. Empty for "auto", and whatever else is not known.
std::string language_code(std::string_view given);

// Whether a full stop after `word` is usually that of an abbreviation. English's count in every
// language. With no `code`, so do all the others' that are not English words.
bool is_abbreviation(std::string_view word, std::string_view code);
// Whether it is an English word, such as "The", whose capital is hardly ever that of a name.
bool opens_sentences(std::string_view word);

}  // namespace tp
