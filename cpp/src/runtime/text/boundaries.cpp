#include "runtime/text/boundaries.h"

#include <algorithm>
#include <utility>

#include "runtime/text/cleaning.h"
#include "runtime/text/languages.h"
#include "runtime/text/unicode.h"

// Parts of character classes. A break is a stop, a comma or a colon.
#define TP_STOP R"(\p{Sentence_Terminal}\x{2026})"
#define TP_BREAK R"(\p{Terminal_Punctuation}\x{2026})"
#define TP_DASH R"(\x{2013}\x{2014})"
#define TP_OPENER R"(\p{Ps}\p{Pi}\xa1\xbf)"
#define TP_UNSPACED                                                                       \
  R"((?:[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\x{30fc}]|(?=[\p{L}\p{M}])[\p{sc=Thai})" \
  R"(\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}])\p{M}*)"

namespace tp {
namespace {

constexpr size_t kGapContext = 80, kSpanContext = 220;  // characters before a gap

const Pattern& words() {
  static const Pattern pattern(kTagPattern + std::string(R"(|[\p{L}\p{N}][\p{L}\p{N}\p{M}]*)"));
  return pattern;
}

// A match that ends with `text`, among its last characters. The pattern must end in \z.
Match search_end(const Pattern& pattern, std::string_view text, size_t context) {
  return pattern.search(text, text.size() - last_characters(text, context).size());
}

// As opposed to the marks inside 3.14 and example.com.
bool parts_words(std::string_view left, std::string_view gap, std::string_view right) {
  static const Pattern starts_unspaced(TP_UNSPACED), ends_unspaced(TP_UNSPACED R"(\z)");
  static const Pattern wide(R"([\x{3001}\x{3002}\x{ff01}\x{ff1b}\x{ff1f}])");
  static const Pattern also_in_numbers(R"([\x{ff0c}\x{ff1a}])");
  const bool in_number =
      is_kind(last_character(left), "Nd") && is_kind(first_character(right), "Nd");
  return starts_unspaced.match(right) || search_end(ends_unspaced, left, kGapContext) ||
         wide.occurs_in(gap) || (!in_number && also_in_numbers.occurs_in(gap)) ||
         !is_alnum(first_character(right));  // a tag
}

// Whether a single full stop after these words ends a sentence.
bool stop_is_full(std::string_view before, std::string_view language, std::string_view following) {
  static const Pattern initial_or_item(R"((?:(?<!\S)\p{LC}|(?:\A|[.!?:] )[0-9]{1,2})\z)");
  // German writes "the 3rd" as "der 3.", and the noun after it with a capital.
  static const Pattern ordinal(
      R"((?i)\b(?:am|im|vom|zum|zur|beim|ins|ab|bis|zu|und|d(?:er|ie|as|en|em|es))"
      R"(|(?:[dkms]?ein|ihr|unser|jed|dies)(?:e[mnrs]?)?) [0-9]{1,3}\z)");
  static const Pattern last_word(
      R"((?<![\p{L}\p{N}]|[\p{L}\p{N}]['\x{2019}])[\p{L}\p{N}][\p{L}\p{N}.]*\z)");
  if (initial_or_item.occurs_in(before)) return false;
  if ((language.empty() || language == "de") && ordinal.occurs_in(before)) return false;
  const Match word = last_word.search(before);
  if (!word || !is_abbreviation(word[0], language)) return true;
  return is_abbreviation(word[0], "en") && opens_sentences(following);
}

}  // namespace

Boundaries::Boundaries(std::string_view text, std::string_view language, size_t start, bool quoted)
    : text_(text),
      language_(language),
      start_(start),
      quoted_(quoted),
      left_(words().next(text, 0)) {}

std::optional<Boundary> Boundaries::next() {
  while (left_) {
    const Match left = std::exchange(left_, words().next(text_, left_.end()));
    std::optional<Boundary> found =
        left_ && left.end() >= start_ ? judge(left, left_) : std::nullopt;
    if (!found || is_in_span(found->place)) continue;
    if (found->pause == kSentencePause && goes_on(found->place)) found->pause = kClausePause;
    return found;
  }
  return std::nullopt;
}

std::optional<Boundary> Boundaries::judge(const Match& left, const Match& right) const {
  static const Pattern thousands(R"((?<=[0-9]) [0-9]{3}(?![0-9]))");
  // The marks of a gap that go with the word before it. French sets them off by spaces.
  static const Pattern spaced_end(R"(\S*(?: [^\s)" TP_OPENER TP_DASH R"(-]+)*(?= \P{M}| \z))");
  static const Pattern unspaced_end(R"(\S*[)" TP_BREAK TP_DASH R"(][^\s)" TP_OPENER "]*");
  static const Pattern clause_mark("[" TP_BREAK TP_DASH ")]");
  const std::string_view gap = text_.substr(left.end(), right.start() - left.end());
  const bool spaced = gap.find(' ') != gap.npos;
  if (spaced ? bool(thousands.match(text_, left.end())) : !parts_words(left[0], gap, right[0]))
    return std::nullopt;
  const Match marks = (spaced ? spaced_end : unspaced_end).match(gap);
  if (!marks) return std::nullopt;
  size_t place = left.end() + marks.end();
  // With no spaces, only the count shows that such a mark opens.
  if (!spaced && text_[place - 1] == '"' && is_quote_open(place)) --place;
  if (gap == " ") return Boundary{place, kWordPause};
  const std::string_view before = text_.substr(0, place);
  if (ends_sentence(before, language_, right[0])) return Boundary{place, kSentencePause};
  const bool abbreviation = gap == ". " && !ends_sentence(before, language_);
  return Boundary{place, !abbreviation && clause_mark.occurs_in(gap) ? kClausePause : kWordPause};
}

bool Boundaries::is_in_span(size_t place) const {
  static const Pattern opened(
      R"((?:\[\p{L}[^\[\]]{0,200}|<\|phoneme_start\|>(?:(?!<\|phoneme_end).){0,200})"
      R"(|\[\w+ start\]|<SE(?:_[se])?>)\z)");
  static const Pattern closing_tag(R"( ?(?:\[\w+ end\]|</|<SE_e>|<\|phoneme_end))");
  return search_end(opened, text_.substr(0, place), kSpanContext) ||
         closing_tag.match(text_, place);
}

// A sentence is only a clause in a short quotation, or before what may say who spoke it.
bool Boundaries::goes_on(size_t place) const {
  // German closes with English's opener, and opens with French's closer.
  static const Pattern in_quote(
      R"((?:[\x{201e}\x{300c}]|(?<![\p{sc=Latin}\p{sc=Cyrillic}\p{N}.!?,\x{2026}])[\x{201c}\xab])"
      R"(|\xbb(?=\p{L}))[^\x{201c}-\x{201e}\xab\xbb\x{300c}\x{300d}]{0,60}\z)");
  static const Pattern after_straight_quote(R"("[^"]{0,60}\z)");
  // A quoted question or cry, and then a word with a capital or of a script that has none.
  static const Pattern attribution(
      R"((?<=[?!\x{ff1f}\x{ff01}]\p{Quotation_Mark}|[?!\x{ff1f}\x{ff01}]\p{Quotation_Mark}{2}))"
      R"( ?(?:(\p{Lu}\p{Ll}*)|\p{Lo}))");
  const std::string_view before = text_.substr(0, place);
  if (search_end(in_quote, before, kGapContext)) return true;
  if (is_quote_open(place) && search_end(after_straight_quote, before, kGapContext)) return true;
  // As in `"Is it late?" Nora asked.` Europe's other languages put the verb first.
  const Match word = attribution.match(text_, place);
  return word && (word[1].empty() || word[1] == "I" ||
                  ((language_.empty() || language_ == "en") && !opens_sentences(word[1])));
}

bool Boundaries::is_quote_open(size_t place) const {
  return (std::count(text_.begin(), text_.begin() + place, '"') + quoted_) % 2;
}

std::vector<size_t> word_ends(std::string_view text) {
  std::vector<size_t> ends;
  for (const Match& word : words().find_all(text)) ends.push_back(word.end());
  return ends;
}

bool ends_sentence(std::string_view text, std::string_view language, std::string_view following) {
  static const Pattern last_stop("((?: ?[" TP_STOP
                                 R"(])++)((?:\[[0-9]{1,3}\]|[^\p{L}\p{N})" TP_BREAK R"(])*)\z)");
  static const Pattern last_words(R"((?:\S+ )?\S*\z)"), trailing_off(R"([. \x{2026}]+)");
  // Japanese and Korean go on with these after a quoted sentence.
  static const Pattern quoting("と|っ|하고|하며|라고|라며");
  text = last_characters(text, kGapContext);
  const Match stop = last_stop.search(text);
  const int32_t initial = first_character(following);
  if (!stop || is_kind(initial, "Ll") || (!stop[2].empty() && quoting.match(following)))
    return false;
  if (stop[1] == ".")
    return stop_is_full(last_words.search(text.substr(0, stop.start()))[0], language, following);
  return !trailing_off.matches_all(stop[1]) || (is_kind(initial, "Lu") && following != "I");
}

std::vector<std::vector<size_t>> last_resorts(std::string_view text) {
  static const Pattern character(R"(\X)"), mark(R"( |(?<!\p{N})\p{P}(?=[\p{L}\p{N}]))");
  static const Pattern tag_or_number(
      kTagPattern +
      std::string(R"(|(?:[.,\x{ff0e}点]?[\p{N}零一二两三四五六七八九十百千万萬亿億兆]){2,30})"));
  const std::vector<Match> wholes = tag_or_number.find_all(text);
  std::vector<size_t> beside_marks, outside, anywhere;
  for (const Match& found : character.find_all(text)) {
    const auto holds = [&](const Match& m) {
      return m.start() < found.end() && found.end() < m.end();
    };
    if (std::none_of(wholes.begin(), wholes.end(), holds)) outside.push_back(found.end());
    anywhere.push_back(found.end());
  }
  for (const Match& found : mark.find_all(text)) {
    const size_t place = found.end() - (found[0] == " ");
    if (std::binary_search(outside.begin(), outside.end(), place)) beside_marks.push_back(place);
  }
  return {beside_marks, outside, anywhere};
}

}  // namespace tp
