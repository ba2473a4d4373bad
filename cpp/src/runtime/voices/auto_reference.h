// Keeps a text's voices the same from one segment to the next. With no speaker and no reference, a
// model invents a voice each time. The first segments then become the reference for the others, and
// get half of the context.
#pragma once

#include "runtime/prompt.h"
#include "runtime/text/spans.h"

namespace tp {

// A copy goes on by itself, to look ahead.
class AutoReference {
 public:
  // With `fresh`, no segment becomes a reference.
  AutoReference(const Prompter& prompter, Script script, bool fresh);

  int64_t room() const { return room_; }  // the slots for a segment's own text and frames
  // The voice that the model has made up so far, for its codec to be primed. It may be null.
  const std::shared_ptr<Reference>& invented() const { return invented_; }

  // A segment's text, after its speaker's tag and any others that are in force.
  Script script(const std::string& text) const;
  bool has_words(const std::string& text) const;
  // Text that is still to come. A dialogue's first prompt names all of its speakers.
  void expect(std::string_view text);
  // Whether this segment's speech may become part of the reference.
  bool listens_to(const std::string& text) const;
  // A segment was spoken. It has no `codes` if it was cut.
  void note(const std::string& text, const Ints& codes = {});

 private:
  Names speaker_tags(std::string_view text) const;
  bool fits(const std::string& text, const Ints& codes) const;

  const Prompter& prompter_;
  Script script_;
  bool invents_;
  int64_t room_;
  std::string tag_;  // of whoever spoke last
  std::optional<Spans> spans_;
  std::shared_ptr<Reference> invented_;
};

}  // namespace tp
