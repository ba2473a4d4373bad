// Takes SSML, HTML, LaTeX and struck words out of a chatbot's text, as the text arrives. Markdown
// goes in and comes out. Every mark has a longest length, and only what could still become one is
// held back. Whatever is not a whole mark stays as it was typed.
#pragma once

#include "runtime/text/pattern.h"
#include "runtime/text/tags.h"

namespace tp {

class MarkupStripper {
 public:
  explicit MarkupStripper(const Tags& tags) : tags_(tags) {}  // the speech model's, which stay

  std::string feed(std::string_view fragment, bool last);

 private:
  std::string spoken(const Match& mark);

  const Tags& tags_;
  bool in_code_ = false;    // which stays as it is
  std::string held_ = " ";  // after the character before it
};

}  // namespace tp
