// What counts as text, its characters, and how long it may take to say. All of it is UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tp {

constexpr int64_t kMaxCharacters = 16 << 20;  // of a whole text, or of one fragment

// Refuses invalid UTF-8, and more than `max_characters`. The other functions take only text that
// has passed this.
std::string check_text(std::string_view text, const char* what, int64_t max_characters);
// The bytes at the end of these that only begin a character. They need not have passed.
size_t cut_character_size(std::string_view bytes);

std::string normalize_nfc(std::string_view text);
std::string fold_case(std::string_view text);
std::string_view strip(std::string_view text);  // of white space, as Python's `str.strip`
std::string_view strip_end(std::string_view text);
bool starts_with(std::string_view text, std::string_view start);
bool ends_with(std::string_view text, std::string_view end);

// At most so many.
std::string_view first_characters(std::string_view text, size_t count);
std::string_view last_characters(std::string_view text, size_t count);
size_t count_characters(std::string_view text);
// These are 0 for an empty text.
int32_t first_character(std::string_view text);
int32_t last_character(std::string_view text);
std::string encode_character(int32_t c);  // U+FFFD for what is none

// Whether its general category starts with `kind`, such as "L" or "Lu".
bool is_kind(int32_t c, std::string_view kind);
bool is_space(int32_t c);
bool is_alnum(int32_t c);
bool has_alnum(std::string_view text);
bool takes_two_columns(int32_t c);

// The seconds for each kind of character.
struct Pace {
  double letter, syllable, word;  // a syllable is a CJK character, and a digit or symbol is a word

  double seconds(std::string_view text) const;
};

constexpr Pace kBudgetPace{0.2, 0.64, 0.64};  // at least twice the slowest
constexpr Pace kRoomyPace{0.12, 0.34, 0.64};  // 1.7 times the usual, by which segments are sized

}  // namespace tp
