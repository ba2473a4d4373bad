// Tags whose effect outlasts a segment. Each segment is given those that are in force. Only what
// the model knows as a tag counts.
#pragma once

#include "runtime/text/tags.h"

namespace tp {

class Spans {
 public:
  explicit Spans(const Tags& tags) : tags_(tags) {}

  void pass(std::string_view text);
  // `text`, after those tags in force that it does not begin with.
  std::string opening(const std::string& text) const;
  std::string closing(std::string_view text) const;  // the ends of the spans that it leaves open
  // Less the tags that only bear on other text. A whole span is a sound in itself.
  std::string without_carried(std::string_view text) const;

 private:
  using Pairs = std::vector<std::pair<std::string, std::string>>;

  const Tags& tags_;
  Pairs opened_;    // each open span's start and end
  Pairs delivery_;  // each kind, and its tag
};

}  // namespace tp
