#include "runtime/text/splitter.h"

#include "runtime/text/unicode.h"

namespace tp {
namespace {

constexpr size_t kRecent = 100;  // characters, by which to tell whether a sentence has ended

}  // namespace

Splitter::Splitter(SplitOptions options, Inbox& inbox)
    : options_(std::move(options)),
      inbox_(inbox),
      reasoning_(options_.tags, options_.warn),
      shield_(options_.raw ? Tags() : options_.tags),
      markup_(options_.tags),
      cleaner_(options_.raw, options_.by_sentence && !options_.streamed),
      segmenter_(options_) {
  if (options_.demo && !options_.raw) vocabulary_.emplace(*options_.demo);
}

void Splitter::read_whole(std::string_view text) {
  blank_ = is_blank(text);
  const std::string words = without_markup(without_reasoning(text, true), true);
  add(options_.raw ? words : clean(words), true);
}

std::optional<TextSegment> Splitter::next(bool eager) {
  const auto segment = next_segment(eager);
  if (!segment && failure_) std::rethrow_exception(failure_);
  return segment;
}

std::optional<TextSegment> Splitter::next_early() { return next_segment(false); }

std::optional<TextSegment> Splitter::next_segment(bool eager) {
  while (!exhausted() && !inbox_.closed()) {
    if (auto segment = segmenter_.next(eager)) {
      segment->text = std::exchange(held_, {}) + shield_.restore(segment->text);
      // Each part is tokenised by itself, so those that a tag runs across are joined.
      if (segment->pause || !may_end_in_tag(options_.tags, segment->text)) return segment;
      held_ = segment->text;
      continue;
    }
    const auto item = failure_ || exhausted() ? std::nullopt : inbox_.take();
    if (!item) break;
    try {
      read(*item);
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
  }
  return std::nullopt;
}

void Splitter::read(const Inbox::Item& item) {
  const bool last = item.kind == Inbox::Item::kEnd, flush = item.kind == Inbox::Item::kFlush;
  if (flush && options_.raw) return;
  blank_ = blank_ && is_blank(item.text);
  const std::string text = without_reasoning(item.text, last);
  if (!strip(text).empty() || !is_space(last_character(recent_)))
    recent_ = std::string(last_characters(recent_ + text, kRecent));
  add(cleaner_.feed(without_markup(text, last || flush), last || flush), last);
  if (!flush) return;
  segmenter_.flush();
  recent_.clear();
}

std::string Splitter::without_reasoning(std::string_view text, bool last) {
  return options_.raw || options_.plain ? std::string(text) : reasoning_.feed(text, last);
}

std::string Splitter::without_markup(std::string text, bool last) {
  if (options_.raw) return text;
  text = shield_.feed(text, last);
  if (options_.plain) return short_lines_.feed(text, last);
  return markdown_.feed(short_lines_.feed(markup_.feed(text, last), last), last);
}

void Splitter::add(const std::string& text, bool last) {
  if (last && blank_) throw input_error({"The text is empty. Give something to say."});
  segmenter_.feed(vocabulary_ ? vocabulary_->rewrite(text) : text, last);
}

}  // namespace tp
