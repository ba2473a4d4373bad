// Takes a chatbot's Markdown out of a text, as the text arrives. A parser would have to wait for
// the end of a paragraph. Here a mark is judged by its two neighbours, so that no more than a link
// is ever held back.
#pragma once

#include "runtime/text/pattern.h"

namespace tp {

// Headings, list items and table rows become paragraphs. A link becomes its label.
class MarkdownStripper {
 public:
  std::string feed(std::string_view fragment, bool last);

 private:
  enum class Line { kUnknown, kPlain, kItem, kHeading, kRow };

  std::string part(std::string_view text, bool ended);
  std::string inline_part(std::string_view text, bool ended);
  std::string spoken(const Match& mark, std::string_view text) const;

  std::string held_;
  int32_t before_ = ' ';        // the character before what is held
  Line kind_ = Line::kUnknown;  // of the line that is under way
};

}  // namespace tp
