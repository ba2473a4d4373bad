// Turns a stream's text, whole or still arriving, into clean segments. It never waits.
// runtime/text/ has the twin of each file here, and tests hold the two to the same segments.
#pragma once

#include "runtime/text/cleaning.h"
#include "runtime/text/inbox.h"
#include "runtime/text/markdown.h"
#include "runtime/text/markup.h"
#include "runtime/text/reasoning.h"
#include "runtime/text/segments.h"
#include "runtime/text/vocabulary.h"
#include "runtime/text/wrapping.h"

namespace tp {

struct SplitOptions : SegmentOptions {
  bool plain = false;  // the text is not a chatbot's, so its marks stay
  Tags tags;
  std::optional<DemoVoice> demo;
  Warn warn;
};

class Splitter {
 public:
  // The inbox is taken from only as segments are asked for, so a fault in it is thrown after the
  // segments before it.
  Splitter(SplitOptions options, Inbox& inbox);
  Splitter(const Splitter&) = delete;

  void read_whole(std::string_view text);  // in place of the inbox, and a fault is thrown at once
  bool exhausted() const { return segmenter_.exhausted(); }
  double idle_timeout() const { return segmenter_.idle_timeout(recent_); }
  // The rest of the open segment or, if `eager`, what is sure of it. None if it must wait, or
  // the inbox is closed.
  std::optional<TextSegment> next(bool eager);
  std::optional<TextSegment> next_early();  // a whole one, and no fault is thrown

 private:
  std::optional<TextSegment> next_segment(bool eager);
  void read(const Inbox::Item& item);
  std::string without_reasoning(std::string_view text, bool last);
  std::string without_markup(std::string text, bool last);
  void add(const std::string& text, bool last);

  const SplitOptions options_;
  Inbox& inbox_;
  ReasoningFilter reasoning_;
  TagShield shield_;
  MarkupStripper markup_;
  ShortLines short_lines_;
  MarkdownStripper markdown_;
  Cleaner cleaner_;
  std::optional<ClosedVocabulary> vocabulary_;
  Segmenter segmenter_;
  std::string recent_;
  std::string held_;  // it may end inside a tag
  bool blank_ = true;
  std::exception_ptr failure_;
};

}  // namespace tp
