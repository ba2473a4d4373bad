// A speech's segments, one open at a time, and their scripts. Nothing here waits.
#pragma once

#include <deque>

#include "runtime/text/splitter.h"
#include "runtime/voices/auto_reference.h"

namespace tp {

class SegmentQueue {
 public:
  // Of a whole `text` or, if that is null, of what comes to the `inbox`. A bad whole text throws.
  SegmentQueue(const Prompter& prompter, const Script& script, const char* text, Inbox& inbox,
               const talkport_speak_options& options, const Warn& warn);
  SegmentQueue(const SegmentQueue&) = delete;

  bool exhausted() const { return splitter_.exhausted() && taken_.empty(); }
  double idle_timeout() const { return splitter_.idle_timeout(); }
  const TextSegment& current() const { return current_; }  // as far as it has come
  const AutoReference& reference() const { return reference_; }

  // False until enough text has come. What an ended segment left unsaid begins the next.
  bool open_next();
  std::optional<TextSegment> more_text();  // that has come for the open segment since
  // Up to `most` of the next segments, as far as neither more text nor speech can change them.
  std::vector<Script> following(size_t most);
  void close_current(const Ints& codes);  // which an invented voice should hear of it

 private:
  std::optional<TextSegment> take();
  std::string as_spoken(const std::string& text) const;

  const bool raw_, eager_;  // with the latter, a segment starts before its end has come
  AutoReference reference_;
  Splitter splitter_;
  std::deque<TextSegment> taken_;  // ahead of their turn
  TextSegment current_;
};

}  // namespace tp
