#include "runtime/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "errors.h"

namespace tp {
namespace {

// Takes a character off the front. It is -1 where the bytes are not UTF-8.
int32_t take_character(std::string_view& text) {
  int32_t character = -1;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), text.size(), &character);
  text.remove_prefix(size > 0 ? size : 1);
  return size > 0 ? character : -1;
}

std::string mapped(std::string_view text, int options) {
  if (text.empty()) return {};
  uint8_t* result = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), text.size(),
                                 &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  if (size < 0)
    throw input_error({"The text cannot be read: ", first_line(utf8proc_errmsg(size)), "."});
  return {reinterpret_cast<const char*>(result), static_cast<size_t>(size)};
}

bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

// Unicode's East Asian width W. utf8proc counts full-width forms too, and gives marks no width.
bool is_wide(int32_t c) {
  if (c == 0x3000 || (c >= 0xff01 && c <= 0xffe6)) return false;
  const bool mark = (c >= 0x302a && c <= 0x302d) || c == 0x3099 || c == 0x309a || c == 0x16fe4;
  return mark || utf8proc_charwidth(c) == 2;
}

}  // namespace

std::string check_text(std::string_view whole, const char* what, int64_t max_characters) {
  int64_t count = 0;
  for (std::string_view rest = whole; !rest.empty();) {
    if (++count > max_characters) {
      throw input_error(
          {"The ", what, " has more than ", max_characters, " characters. Shorten it."});
    }
    const size_t place = whole.size() - rest.size();
    if (take_character(rest) < 0) {
      throw input_error(
          {"The ", what, " is not valid UTF-8 (see byte ", place, "). Pass it as UTF-8."});
    }
  }
  return std::string(whole);
}

size_t cut_character_size(std::string_view bytes) {
  for (size_t size = 1; size < 4 && size <= bytes.size(); ++size) {
    const unsigned char lead = bytes[bytes.size() - size];
    const size_t needed = lead > 0xf4    ? 1
                          : lead >= 0xf0 ? 4
                          : lead >= 0xe0 ? 3
                          : lead >= 0xc2 ? 2
                                         : 1;
    if (!continues_character(lead)) return size < needed ? size : 0;
  }
  return 0;
}

std::string normalize_nfc(std::string_view text) {
  return mapped(text, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
}

std::string fold_case(std::string_view text) { return mapped(text, UTF8PROC_CASEFOLD); }

std::string_view strip(std::string_view text) {
  while (is_space(first_character(text))) take_character(text);
  return strip_end(text);
}

std::string_view strip_end(std::string_view text) {
  while (is_space(last_character(text))) text.remove_suffix(last_characters(text, 1).size());
  return text;
}

bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

bool ends_with(std::string_view text, std::string_view end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

std::string_view first_characters(std::string_view text, size_t count) {
  size_t end = 0;
  while (end < text.size() && (continues_character(text[end]) || count--)) ++end;
  return text.substr(0, end);
}

std::string_view last_characters(std::string_view text, size_t count) {
  size_t start = text.size();
  while (start && count) count -= !continues_character(text[--start]);
  return text.substr(start);
}

size_t count_characters(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), continues_character);
}

int32_t first_character(std::string_view text) { return text.empty() ? 0 : take_character(text); }

int32_t last_character(std::string_view text) { return first_character(last_characters(text, 1)); }

std::string encode_character(int32_t c) {
  uint8_t bytes[4];
  const auto size = utf8proc_encode_char(c && utf8proc_codepoint_valid(c) ? c : 0xfffd, bytes);
  return {bytes, bytes + size};
}

bool is_kind(int32_t c, std::string_view kind) {
  return starts_with(utf8proc_category_string(c), kind);
}

bool is_space(int32_t c) {
  return (c >= 9 && c <= 13) || (c >= 0x1c && c <= 0x1f) || c == 0x85 || is_kind(c, "Z");
}

bool is_alnum(int32_t c) { return is_kind(c, "L") || is_kind(c, "N"); }

bool has_alnum(std::string_view text) {
  while (!text.empty()) {
    if (is_alnum(take_character(text))) return true;
  }
  return false;
}

bool takes_two_columns(int32_t c) { return utf8proc_charwidth(c) == 2 || is_wide(c); }

double Pace::seconds(std::string_view text) const {
  int64_t letters = 0, syllables = 0, words = 0;
  while (!text.empty()) {
    const int32_t c = take_character(text);
    ++(is_kind(c, "N") || is_kind(c, "S") ? words : is_wide(c) ? syllables : letters);
  }
  return word * words + syllable * syllables + letter * letters;
}

}  // namespace tp
