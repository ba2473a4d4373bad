#include "runtime/text/segments.h"

#include <algorithm>
#include <cmath>

#include "runtime/text/cleaning.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

constexpr char kFlushed = '\x1e';  // ends a segment as a line end does; cleaned text has none
// Seconds without text that end a sentence: one which looks finished and, if each is a segment, has
// a space after it; one which looks finished; and one which only may be.
constexpr double kBriefWait = 0.05, kShortWait = 0.3, kLongWait = 2;
// Shares of the longest segment.
constexpr double kEnough = 0.45, kNearlyFull = 0.75, kLeastTail = 0.15;
constexpr size_t kWindow = 2000;  // characters; more than any segment holds
constexpr size_t kHindsight = 8;  // past a segment's limit, by which a run with no boundary is cut

// The last word, and its mark.
Match final_mark(std::string_view text) {
  static const Pattern pattern(
      R"((\S*?)([.:]|[\p{Sentence_Terminal}\x{2026}]|\.\.+)[^\p{L}\p{N}]*\z)");
  return pattern.search(text);
}

}  // namespace

void Segmenter::feed(std::string_view text, bool last) {
  text_.erase(0, start_).append(text);
  start_ = 0, ended_ = last;
}

void Segmenter::flush() { text_ += kFlushed; }

double Segmenter::idle_timeout(std::string_view recent) const {
  static const Pattern space(R"(\s+)"), lower_case(R"(\p{Ll}+)");
  const Match last = final_mark(recent);
  if (!last || options_.raw) return INFINITY;
  if (last[2] == ":" || (last[2] == "." && is_kind(last_character(last[1]), "Nd")))
    return kLongWait;
  if (ends_sentence(space.replace(strip(recent.substr(0, last.end(2))), " "), options_.language))
    return options_.by_sentence && is_space(last_character(recent)) ? kBriefWait : kShortWait;
  return lower_case.matches_all(last[1]) ? kLongWait : INFINITY;  // "etc.", but not "Dr."
}

std::optional<TextSegment> Segmenter::next(bool eager) {
  if (options_.raw) return next_raw(eager);
  while (!given_ && start_ < text_.size() && is_space(text_[start_] & 0x80 ? 0 : text_[start_]))
    ++start_;
  const std::string_view window = first_characters(std::string_view(text_).substr(start_), kWindow);
  const std::string_view text =
      window.substr(0, std::min(window.find('\n'), window.find(kFlushed)));
  if (text.empty()) return std::nullopt;
  const char ending = text.size() < window.size() ? window[text.size()] : 0;
  if (auto cut = find_end(text, ending || ended_ || count_characters(text) == kWindow)) {
    const bool whole_line = cut->pause == kParagraphPause;
    quoted_ =
        !whole_line && (quoted_ + std::count(text.begin(), text.begin() + cut->place, '"')) % 2;
    if (whole_line && ending == kFlushed)
      cut->pause = final_mark(last_characters(text, 20)) ? kSentencePause : kWordPause;
    TextSegment segment{std::string(text.substr(given_, cut->place - given_)), cut->pause};
    start_ += cut->place, given_ = 0;
    return segment;
  }
  const size_t first = given_;
  if (!eager || (given_ = std::max(given_, sure_size(text))) == first) return std::nullopt;
  return TextSegment{std::string(text.substr(first, given_ - first)), std::nullopt};
}

std::optional<TextSegment> Segmenter::next_raw(bool eager) {
  const std::string_view rest = std::string_view(text_).substr(start_);
  if (exhausted() || !(ended_ || (eager && !strip(rest).empty()))) return std::nullopt;
  start_ = text_.size(), given_ = !ended_;
  return TextSegment{std::string(rest), ended_ ? std::optional(kWordPause) : std::nullopt};
}

std::optional<Boundary> Segmenter::find_end(std::string_view text, bool complete) const {
  // As opposed to a list's number alone.
  static const Pattern worth_saying(R"([\p{L}_]{3}|[\p{L}_].*[^.]\z)");
  std::vector<Boundary> passed;
  std::vector<size_t> places;
  for (Boundaries found(text, options_.language, given_, quoted_);
       const auto next = found.next();) {
    passed.push_back(*next), places.push_back(next->place);
    const bool sentence = next->pause == kSentencePause;
    if (!sentence && !(next->pause == kClausePause && options_.streamed)) continue;
    const std::string_view said = text.substr(0, next->place);
    const double length = options_.length(said);
    if (length > 1) break;
    const double least = !sentence ? kNearlyFull : options_.by_sentence ? 0 : kEnough;
    if (length >= least && worth_saying.occurs_in(said)) return next;
  }
  std::string_view judged = text;
  if (!complete) {
    const std::vector<size_t> ends = word_ends(text);
    judged = text.substr(0, ends.empty() ? 0 : ends.back());
  }
  const bool all_seen = count_characters(judged) < kWindow;
  const double length = options_.length(judged);
  if (all_seen && length <= (complete ? 1 : 1 + kLeastTail))
    return complete ? std::optional(Boundary{text.size(), kParagraphPause}) : std::nullopt;
  const double most = all_seen ? std::min(length - kLeastTail, 1.0) : 1;
  const size_t first =
      std::max({options_.streamed ? sure_size(text) : 0, given_, first_characters(text, 1).size()});
  std::optional<Boundary> best;
  for (size_t i = 0, count = count_within(text, places, most); i < count; ++i) {
    if (passed[i].place >= first && (!best || passed[i].pause >= best->pause)) best = passed[i];
  }
  return best ? best : force_end(text, first, most, complete);
}

std::optional<Boundary> Segmenter::force_end(std::string_view text, size_t first, double most,
                                             bool complete) const {
  const size_t last = first_characters(text, kWindow - kHindsight - 1).size();
  std::vector<size_t> places;
  for (size_t place = first; place < last;)
    places.push_back(place += first_characters(text.substr(place), 1).size());
  const size_t count = count_within(text, places, most), limit = count ? places[count - 1] : first;
  const std::string_view after = first_characters(text.substr(limit), kHindsight);
  if (count_characters(after) < kHindsight && !complete) return std::nullopt;
  for (const auto& choices : last_resorts(text.substr(0, limit + after.size()))) {
    const auto end = std::upper_bound(choices.begin(), choices.end(), limit);
    if (end != choices.begin() && end[-1] >= first) return Boundary{end[-1], kWordPause};
  }
  return Boundary{limit, kWordPause};
}

// How much of `text` is in the open segment whatever follows, and tokenises alone.
size_t Segmenter::sure_size(std::string_view text) const {
  if (!has_alnum(text)) return 0;  // it may turn out to say nothing
  std::vector<size_t> ends;
  for (const size_t end : word_ends(text)) {
    if (is_alnum(last_character(text.substr(0, end))) || end == text.size() || text[end] == ' ')
      ends.push_back(end);
  }
  const size_t count = count_within(text, ends, kNearlyFull);
  return count ? ends[count - 1] : 0;
}

size_t Segmenter::count_within(std::string_view text, const std::vector<size_t>& places,
                               double most) const {
  const auto fits = [&](size_t place) { return options_.length(text.substr(0, place)) <= most; };
  if (places.empty() || fits(places.back())) return places.size();
  size_t low = 0;  // one more character can save a token, which std::partition_point rules out
  for (size_t high = places.size(); low < high;) {
    const size_t middle = (low + high) / 2;
    fits(places[middle]) ? low = middle + 1 : high = middle;
  }
  return low;
}

}  // namespace tp
