#include "runtime/text/vocabulary.h"

#include "errors.h"
#include "runtime/text/pattern.h"
#include "runtime/text/unicode.h"

namespace tp {

std::string ClosedVocabulary::rewrite(std::string_view text) {
  static const Pattern pieces(
      R"([0-9]+|(?:(?![0-9])[\p{L}\p{N}])++(?:['\x{2019}][\p{L}\p{N}]+)*|[.!?,;:\n])");
  std::string said;
  for (Match piece = pieces.next(text, 0); piece; piece = pieces.next(text, piece.end())) {
    const int32_t first = first_character(piece[0]);
    if (is_alnum(first)) {
      said += (last_ == '\n' ? "" : " ") + spell(piece[0]);
    } else if (is_alnum(last_) || (first == '\n' && last_ != '\n')) {
      said += first == ';' || first == ':' ? "," : piece[0];
    } else {
      continue;
    }
    last_ = first;
  }
  return said;
}

std::string ClosedVocabulary::spell(std::string_view word) const {
  constexpr const char* kDigits[] = {"zero", "one", "two",   "three", "four",
                                     "five", "six", "seven", "eight", "nine"};
  std::string said;
  if (word == "10") return "ten";
  if (word[0] >= '0' && word[0] <= '9') {
    for (const char digit : word) said.append(said.empty() ? "" : " ").append(kDigits[digit - '0']);
    return said;
  }
  if (std::count(words_.begin(), words_.end(), fold_case(word))) {
    const std::string_view initial = first_characters(word, 1);
    return std::string(initial) + fold_case(word.substr(initial.size()));
  }
  for (const std::string& known : words_) said += (said.empty() ? "" : ", ") + known;
  throw input_error({"This demo voice cannot say '", first_characters(word, 40),
                     "'. It knows only: ", said, "."});
}

}  // namespace tp
