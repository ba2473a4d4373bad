// Spellings, such as `[laugh]`, that a model was trained to take as tokens of their own.
#pragma once

#include "formats/arrays.h"

namespace tp {

using Tags = std::map<std::string, Ints>;  // no spelling is empty

// The longest that `text` starts with, or null.
const Tags::value_type* tag_at(const Tags& tags, std::string_view text);
bool has_tag(const Tags& tags, std::string_view text);
// Whether `text` is the start of a longer tag, and whether it ends in such a start.
bool begins_tag(const Tags& tags, std::string_view text);
bool may_end_in_tag(const Tags& tags, std::string_view text);

// Takes tags such as *cough* and (clears throat) past the clean-up and the cuts, as `<...>`.
class TagShield {
 public:
  explicit TagShield(const Tags& tags);

  std::string feed(std::string_view fragment, bool last);
  std::string restore(std::string text) const;

 private:
  Tags fragile_;  // each with its number
  std::string held_;
};

}  // namespace tp
