// Takes a chatbot's reasoning out of a text, as the text arrives.
#pragma once

#include "errors.h"
#include "runtime/text/tags.h"

namespace tp {

// A block that never ends is text, unless it came first: then it is reasoning that was cut off.
// The speech model's own `tags` open no block.
class ReasoningFilter {
 public:
  ReasoningFilter(const Tags& tags, Warn warn);

  // `last` is for the very end, as a block must outlast a flush.
  std::string feed(std::string_view fragment, bool last);

 private:
  Tags openings_;  // each with its place in the table
  Warn warn_;
  std::string held_;
  size_t searched_ = 0;  // bytes of a held block that its end does not start in
  char before_ = ' ';
  bool begun_ = false;
};

}  // namespace tp
