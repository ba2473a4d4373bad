#include "runtime/text/wrapping.h"

#include <algorithm>
#include <utility>

#include "runtime/text/pattern.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

constexpr size_t kNarrowestWrap = 24, kWidestWrap = 60;  // columns
constexpr double kFullLine = 0.75;                       // of those

size_t columns(std::string_view text) {
  size_t count = 0;
  for (; !text.empty(); text.remove_prefix(first_characters(text, 1).size()))
    count += 1 + takes_two_columns(first_character(text));
  return count;
}

}  // namespace

std::string ShortLines::feed(std::string_view fragment, bool last) {
  static const Pattern pieces(R"(\r\n?|\n|[^\r\n]+)");
  std::string given;
  for (Match found = pieces.next(fragment, 0); found; found = pieces.next(fragment, found.end())) {
    const std::string piece(found[0]);
    if (piece[0] != '\r' && piece[0] != '\n') {
      held_ += piece;
      // Only its width and its end matter, and it may be endless.
      line_ = std::string(last_characters(line_ + piece, 2 * kWidestWrap));
      given += release(false);
    } else if (!(piece == "\n" && after_return_)) {
      given += release(true) + "\n";
      above_ = strip_end(line_);
      line_.clear();
      widest_ = std::max(widest_, columns(above_));
    }
    after_return_ = piece == "\r";
  }
  return given + release(last);
}

std::string ShortLines::release(bool ended) {
  static const Pattern first_word(R"(\s*(\S*))");
  const std::string text = std::exchange(held_, {});
  const Match first = first_word.match(text);
  const int32_t initial = first_character(first[1]);
  const bool unspaced = takes_two_columns(initial);  // a line could have ended after any of these
  const std::string word(unspaced ? first_characters(first[1], 1) : first[1]);
  const int32_t mark = last_character(above_);
  const bool goes_on = is_kind(initial, "Ll") || mark == ',' || mark == '-' || mark == 0xad;
  const bool is_short =
      !above_.empty() && !goes_on &&
      columns(above_ + " " + word) < kFullLine * std::clamp(widest_, kNarrowestWrap, kWidestWrap);
  if (is_short && !(ended || unspaced || first.end() < text.size())) {
    held_ = word.empty() ? last_characters(text, 2 * kWidestWrap) : text;
    return "";
  }
  above_.clear();
  return is_short && !word.empty() ? "\n" + text : text;
}

}  // namespace tp
