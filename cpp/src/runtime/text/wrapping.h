// Tells the line ends that an editor put into a text from those that its author meant.
#pragma once

#include <string>
#include <string_view>

namespace tp {

// Makes a paragraph of a line that ends well before the margin, as a title or a list's does. The
// margin is set by the widest line so far. Only the first word of a line is held back.
class ShortLines {
 public:
  std::string feed(std::string_view fragment, bool last);

 private:
  std::string release(bool ended);

  size_t widest_ = 0;
  std::string above_, line_;  // the line whose end is not yet judged, and the open one
  std::string held_;
  bool after_return_ = false;
};

}  // namespace tp
