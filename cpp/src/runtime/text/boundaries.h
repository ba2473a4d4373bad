// Where a paragraph may be cut, and how long a pause belongs there. Each gap between two words is
// judged by the text before it and the one word after it. So nothing that arrives later can move a
// boundary. Places count bytes.
#pragma once

#include <optional>

#include "runtime/text/pattern.h"

namespace tp {

// Seconds of silence after a segment, by what it ends at.
constexpr double kParagraphPause = 0.7, kSentencePause = 0.35, kClausePause = 0.15, kWordPause = 0;

struct Boundary {
  size_t place;
  double pause;
};

// Gives them in order, but none inside a tag or its span. The marks after the last word are not
// judged.
class Boundaries {
 public:
  // `language` is a code, or empty. If `text` is `quoted`, a straight quotation mark before it is
  // still open.
  Boundaries(std::string_view text, std::string_view language, size_t start, bool quoted);

  std::optional<Boundary> next();

 private:
  std::optional<Boundary> judge(const Match& left, const Match& right) const;
  bool is_in_span(size_t place) const;
  bool goes_on(size_t place) const;
  bool is_quote_open(size_t place) const;

  std::string_view text_, language_;
  size_t start_;
  bool quoted_;
  Match left_;
};

std::vector<size_t> word_ends(std::string_view text);
// Whether one ends with `text`, if the word `following` comes next. By default that is a name.
bool ends_sentence(std::string_view text, std::string_view language,
                   std::string_view following = "Quill");
// For a run with no boundary: beside its marks, then outside its numbers and tags, then anywhere.
std::vector<std::vector<size_t>> last_resorts(std::string_view text);

}  // namespace tp
