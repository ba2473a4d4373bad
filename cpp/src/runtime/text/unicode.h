// What counts as text, and how long it may take to say. All of it is UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tp {

// Refuses invalid UTF-8, and more than `max_characters`. NULL is empty. The other functions take
// only text that has passed this.
std::string check_text(const char* text, const char* what, int64_t max_characters);

std::string normalize_nfc(std::string_view text);
std::string fold_case(std::string_view text);
std::string_view strip(std::string_view text);  // of white space, as Python's `str.strip`
bool is_blank(std::string_view text);  // only white space, control and invisible characters

// The time after which speech of `text` counts as a runaway.
double budget_seconds(std::string_view text);

}  // namespace tp
