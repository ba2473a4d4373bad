// Fish S2's prompt: a system turn that holds any reference, the text, and an open turn.
//
// Each piece is tokenised by itself, as upstream does. Speaker tags are ordinary text.
#include "runtime/families/script.h"

namespace tp {

Tokens lay_out_fish(const Script& script, const Vocabulary& v) {
  const std::string task = "convert the provided text to speech";
  Tokens tokens;
  const auto say = [&](const std::string& text) { tokens.add_texts(v.encode(text)); };
  const auto open = [&](const std::string& role) {
    tokens.add(v.token("turn_start"));
    say(role + "\n");
  };
  const auto close = [&] {
    tokens.add(v.token("turn_end"));
    say("\n");
  };

  open("system");
  if (const auto& voice = script.reference) {
    static const Pattern speaker(kFishSpeakerTag);
    const bool tagged = speaker.occurs_in(voice->text);
    say(task + " reference to the following:\n\nText:\n");
    say((tagged ? "" : "<|speaker:0|>") + voice->text);
    say("\n\nSpeech:\n");
    tokens.add_rows(voice->codes, v.codebooks);
  } else {
    say(task);
  }
  close();
  tokens.shared = tokens.positions.size();
  open("user");
  say(script.text);
  close();
  open("assistant");
  tokens.add(v.token("voice"));
  return tokens;
}

}  // namespace tp
