// Keeps a demo voice to the words, and the spellings, that it was trained on.
#pragma once

#include "engines/manifest.h"

namespace tp {

// Rewrites cleaned text, fragment by fragment. Numerals are read digit by digit.
class ClosedVocabulary {
 public:
  explicit ClosedVocabulary(const DemoVoice& voice) : words_(voice.words) {}

  std::string rewrite(std::string_view text);

 private:
  std::string spell(std::string_view word) const;

  Names words_;
  int32_t last_ = '\n';  // the first character of the latest piece
};

}  // namespace tp
