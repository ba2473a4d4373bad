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
  int64_t shared;  // the first tokens, which would be the same for any text
};

// Any thread may use it.
class Prompter {
 public:
  explicit Prompter(const Bundle& bundle);  // which must outlive it

  const Manifest& manifest() const { return bundle_.manifest; }
  const Family& family() const { return family_; }
  const Pattern& speaker_tag() const { return speaker_tag_; }

  // `options`, checked against the model, with no text yet. `reference` may be null. For `live`
  // text, the layout is streamed unless another is chosen.
  Script script(const talkport_speak_options& options, std::shared_ptr<const Reference> reference,
                bool live, const Warn& warn) const;
  // One prompt for all of the script's text, exactly as it is.
  Prompt build(const Script& script) const;
  Ints encode(std::string_view text) const { return tokenizer_.encode(text, manifest().tags); }
  Floats embed(std::string_view text) const { return table_.look_up(encode(text)); }

 private:
  const Bundle& bundle_;
  Family family_;
  Pattern speaker_tag_;
  Tokenizer tokenizer_;
  TextTable table_;
};

// Refuses what is not UTF-8, or is far too long for one prompt. Null is empty.
std::string check_prompt_text(const char* text, const char* what, const Manifest& manifest);

}  // namespace tp
