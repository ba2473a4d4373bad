// Turns text as people save it into text as a model should see it, whole or as it arrives. Cleaned
// text has a line for each paragraph, and single spaces.
#pragma once

#include <string>
#include <string_view>

namespace tp {

// Such as [laugh], [in a whisper] or <|speaker:1|>, which a model may have as one token.
constexpr char kTagPattern[] = R"(\[\p{L}[^\[\]\r\n]{0,40}\]|<[^<>\s]{1,40}>)";

// Hard-wrapped lines are joined. A blank line ends a paragraph.
std::string clean(std::string_view text);
bool is_blank(std::string_view text);  // only white space, control and invisible characters

// Gives out fragments that join to `clean` of the whole, and that tokenise as the whole does. So it
// holds back whatever the next fragment could still change, such as an unfinished word. With `raw`,
// it does only that. With `by_sentence`, the pieces will be tokenised together.
class Cleaner {
 public:
  Cleaner(bool raw, bool by_sentence) : raw_(raw), by_sentence_(by_sentence) {}

  std::string feed(std::string_view fragment, bool last);

 private:
  std::string release_paragraphs();
  size_t settled_size() const;
  bool is_settled(int32_t before, int32_t after) const;
  std::string release(size_t size);

  bool raw_, by_sentence_;
  std::string held_;
  std::string before_;  // the last character that was given out
};

}  // namespace tp
