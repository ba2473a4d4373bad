// From a request's words to the talker's input, for any family.
#pragma once

#include "runtime/families/script.h"
#include "runtime/text/table.h"

namespace tp {

struct Prompt {
  Floats embeds;   // [tokens][width]
  Ints codes;      // [tokens][codebooks]; -1 where a token has none
  Floats words;    // [words][width]: one for each step's input, and the last repeats
  int64_t lead;    // the first words are for that many of the last tokens
  int64_t room;    // the frames that the context holds after it
  double seconds;  // how long it may take to say
};

class Prompter {
 public:
  explicit Prompter(const Bundle& bundle);  // which must outlive it

  // One prompt for all of `text`, exactly as it is. `reference` may be null.
  Prompt build(const char* text, const talkport_speak_options& options, const Reference* reference,
               const Warn& warn);

 private:
  Script check(const char* text, const talkport_speak_options& options, const Warn& warn) const;
  Prompt embed(const Tokens& tokens, double seconds);

  const Bundle& bundle_;
  Family family_;
  Tokenizer tokenizer_;
  TextTable table_;
};

}  // namespace tp
