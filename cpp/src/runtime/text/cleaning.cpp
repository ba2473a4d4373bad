#include "runtime/text/cleaning.h"

#include "runtime/text/pattern.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

constexpr size_t kLongestWord = 1000;  // characters that are held back, at most

// Terminal codes, and control, zero-width and direction characters. A soft hyphen takes its wrap.
std::string without_unspoken(std::string_view text) {
  static const Pattern unspoken(
      R"(\xad *(?:\r\n?|\n) *(?=[\p{L}\p{N}])|\x1b\[[0-?]*[@-~]|[\x00-\x08\x0e-\x1f\x7f-\x84)"
      R"(\x86-\x9f\xad\x{200b}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2060}\x{feff}])");
  return unspoken.replace(text, "");
}

const Pattern& white_space() {
  static const Pattern pattern(R"(\s+)");
  return pattern;
}

const Pattern& line_ends() {
  static const Pattern pattern(R"(\r\n?|[\n\x0b\x85\x{2028}])");
  return pattern;
}

bool ends_paragraph(std::string_view space) {
  static const Pattern mark(R"([\f\x{2029}])");
  return space != " " && (line_ends().find_all(space).size() > 1 || mark.occurs_in(space));
}

// Chinese and Japanese are written, and so wrapped, without spaces. Korean is not.
bool is_unspaced(int32_t c) {
  static const Pattern hangul(R"(\p{sc=Hangul})");
  return takes_two_columns(c) && !hangul.occurs_in(encode_character(c));
}

}  // namespace

std::string clean(std::string_view given) {
  const std::string text(strip(without_unspoken(given)));
  return white_space().replace(text, [&](const Match& space) {
    if (space[0] == " ") return " ";
    if (ends_paragraph(space[0])) return "\n";
    const std::string_view all = text, before = last_characters(all.substr(0, space.start()), 2);
    const bool hyphenated = is_kind(first_character(before), "L") && ends_with(before, "-");
    const bool joined = hyphenated || (is_unspaced(last_character(before)) &&
                                       is_unspaced(first_character(all.substr(space.end()))));
    return joined && line_ends().occurs_in(space[0]) ? "" : " ";
  });
}

bool is_blank(std::string_view text) { return strip(without_unspoken(text)).empty(); }

std::string Cleaner::feed(std::string_view fragment, bool last) {
  static const Pattern unfinished_code(R"((?:\x1b(?:\[[0-?]*)?|\xad {0,80}\r?\n? {0,80})\z)");
  static const Pattern spaces(R"([^\S\r\n\x0b\f\x85\x{2028}\x{2029}]{2,})");  // within a line
  const bool only_longer = raw_ && is_space(last_character(held_)) && strip(fragment).empty();
  held_ += fragment;
  if (only_longer && !last) return "";  // and to scan it each time would take quadratic time
  std::string paragraphs;
  if (!raw_) {
    const Match code = unfinished_code.search(held_);
    const size_t end = code ? code.start() : held_.size();
    held_ = spaces.replace(without_unspoken(held_.substr(0, end)), " ") + held_.substr(end);
    paragraphs = release_paragraphs();
  }
  return paragraphs + release(last ? held_.size() : settled_size());
}

// Their last words must not wait for the next paragraph, which may be long in coming.
std::string Cleaner::release_paragraphs() {
  size_t end = 0;
  for (Match space = white_space().next(held_, 0); space;
       space = white_space().next(held_, space.end())) {
    if (ends_paragraph(space[0])) end = space.end();
  }
  if (!end) return "";
  std::string text = release(end);
  if (!before_.empty()) text += "\n";
  before_.clear();
  return text;
}

size_t Cleaner::settled_size() const {
  static const Pattern code(R"([\x1b\xad])");
  static const Pattern tag_so_far(R"(\[\p{L}[^\[\]]{0,48}(?:\]|\z)|<[^<>\s]{1,40}(?:>|\z))");
  std::string_view held = held_;
  if (const Match found = code.search(held); found && !raw_) held = held.substr(0, found.start());
  std::vector<Match> tags = tag_so_far.find_all(held);
  size_t cut = held.size();
  while ((cut -= last_characters(held.substr(0, cut), 1).size())) {
    if (!tags.empty() && cut < tags.back().end()) {
      cut = tags.back().start();
      tags.pop_back();
    }
    if (cut && is_settled(last_character(held.substr(0, cut)), first_character(held.substr(cut))))
      break;
  }
  return count_characters(held.substr(cut)) > kLongestWord ? strip_end(held).size() : cut;
}

bool Cleaner::is_settled(int32_t before, int32_t after) const {
  if (by_sentence_ && is_unspaced(before) && is_kind(before, "L")) return true;
  if (!is_space(after))
    return is_alnum(before) && after != '-' && (is_kind(after, "P") || is_kind(after, "S"));
  // The tokenizer joins a line end to the punctuation before it.
  if (raw_) return is_alnum(before) || (after == ' ' && !is_space(before));
  return !(is_space(before) || before == '-' || (is_unspaced(before) && !by_sentence_));
}

std::string Cleaner::release(size_t size) {
  std::string text = held_.substr(0, size);
  held_.erase(0, size);
  if (raw_) return text;
  text = clean(before_ + text).erase(0, before_.size());
  if (!text.empty()) before_ = last_characters(text, 1);
  return text;
}

}  // namespace tp
