#include "runtime/segment_queue.h"

#include <algorithm>

#include "runtime/text/unicode.h"

namespace tp {
namespace {

// At a roomy pace: about 400 letters or 150 syllables, or 29 s of speech.
constexpr double kLongestSegmentSeconds = 50;

// As a share of the longest segment, which has `room` slots for its text and frames.
double segment_length(const Prompter& prompter, int64_t room, int32_t max_frames,
                      std::string_view text) {
  const Manifest& manifest = prompter.manifest();
  if (const auto& demo = manifest.voices.demo) {
    static const Pattern word(R"(\S+)");
    return static_cast<double>(word.find_all(text).size()) / demo->max_words;
  }
  const double seconds = kRoomyPace.seconds(text);
  double frames = seconds / manifest.audio.frame_seconds();
  if (max_frames > 0) frames = std::min<double>(frames, max_frames);
  return std::max(seconds / kLongestSegmentSeconds,
                  (prompter.encode(text).size() + frames) / std::max<int64_t>(room, 1));
}

SplitOptions split_options(const Prompter& prompter, const Script& script, int64_t room, bool live,
                           const talkport_speak_options& options, const Warn& warn) {
  SplitOptions split;
  split.language = language_code(options.language ? options.language : script.language);
  split.length = [&prompter, room, most = options.max_frames](std::string_view text) {
    return segment_length(prompter, room, most, text);
  };
  split.streamed = script.layout == "streamed";
  split.by_sentence = live && !split.streamed;
  split.raw = options.raw, split.plain = options.plain;
  split.tags = prompter.manifest().tags;
  split.demo = prompter.manifest().voices.demo;
  split.warn = warn;
  return split;
}

}  // namespace

SegmentQueue::SegmentQueue(const Prompter& prompter, const Script& script, const char* text,
                           Inbox& inbox, const talkport_speak_options& options, const Warn& warn)
    : raw_(options.raw),
      eager_(!text && script.layout == "streamed" && !options.retry),
      reference_(prompter, script, options.fresh_voice),
      splitter_(split_options(prompter, script, reference_.room(), !text, options, warn), inbox) {
  if (!text) return;
  Script whole = script;
  whole.text = raw_ ? check_prompt_text(text, "text", prompter.manifest())
                    : check_text(text, "text", kMaxCharacters);
  splitter_.read_whole(whole.text);
  reference_.expect(whole.text);
  if (raw_) prompter.build(whole);  // it must fit as it is
}

bool SegmentQueue::open_next() {
  while (auto segment = take()) {
    segment->text = as_spoken(segment->text);
    if (raw_ || !segment->pause || reference_.has_words(segment->text)) {
      current_ = std::move(*segment);
      return true;
    }
    reference_.note(segment->text);  // it may have a speaker tag
  }
  return false;
}

std::optional<TextSegment> SegmentQueue::more_text() {
  const auto more = take();
  if (more) current_ = {current_.text + more->text, more->pause};
  return more;
}

std::vector<Script> SegmentQueue::following(size_t most) {
  std::vector<Script> scripts;
  AutoReference reference = reference_;
  std::string text = current_.text;
  for (size_t place = 0; current_.pause && scripts.size() < most; ++place) {
    if (reference.has_words(text) && reference.listens_to(text)) break;
    reference.note(text);
    if (place == taken_.size()) {
      const auto later = splitter_.next_early();
      if (!later) break;
      taken_.push_back(*later);
    }
    text = as_spoken(taken_[place].text);
    if (reference.has_words(text)) scripts.push_back(reference.script(text));
  }
  return scripts;
}

void SegmentQueue::close_current(const Ints& codes) { reference_.note(current_.text, codes); }

std::optional<TextSegment> SegmentQueue::take() {
  if (taken_.empty()) return splitter_.next(eager_);
  const TextSegment first = taken_.front();
  taken_.pop_front();
  return first;
}

std::string SegmentQueue::as_spoken(const std::string& text) const {
  return raw_ ? text : text.substr(strip(text).data() - text.data());
}

}  // namespace tp
