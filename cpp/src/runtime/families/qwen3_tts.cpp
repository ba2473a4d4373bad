// Qwen3-TTS's prompt. Each position is a text token, most of them with a control code added.
//
// instruction | assistant role | language, speaker | text start | words | audio start, reference
#include <algorithm>

#include "runtime/families/script.h"

namespace tp {
namespace {

struct Reply {
  Ints role, words;
};

// The role and the words are encoded together: a leading newline fuses with the role's.
Reply encode_reply(const std::string& text, const Vocabulary& v) {
  const Ints turn = v.encode("assistant\n" + text);
  const auto words = turn.begin() + std::min<size_t>(turn.size(), 2);
  return {Ints(turn.begin(), words), Ints(words, turn.end())};
}

Ints voice_codes(const Script& script, const Vocabulary& v) {
  std::string language = script.language;
  if (!script.speaker.empty() && (language == "auto" || language == "chinese")) {
    language = v.ids["dialects"][script.speaker].text_or(script.language.c_str());
  }
  Ints codes = {v.code(language == "auto" ? "no_think" : "think"), v.code("think_start")};
  if (language != "auto") codes.push_back(v.code(v.ids["languages"][language]));
  codes.push_back(v.code("think_end"));
  if (!script.speaker.empty()) codes.push_back(v.code(v.ids["speakers"][script.speaker]));
  return codes;
}

}  // namespace

Tokens lay_out_qwen3_tts(const Script& script, const Vocabulary& v) {
  const auto& voice = script.reference;
  const bool continues = voice && !voice->text.empty();
  const int32_t text_pad = v.token("text_pad"), code_pad = v.code("code_pad");
  const Reply reply = encode_reply(script.text, v);
  Tokens tokens;
  if (!script.instruct.empty()) {
    tokens.add(v.token("turn_start"));
    tokens.add_texts(v.encode("user\n" + script.instruct));
    tokens.add(v.token("turn_end"));
    tokens.add_texts(v.encode("\n"));
  }
  tokens.add(v.token("turn_start"));
  tokens.add_texts(reply.role);
  for (const int32_t code : voice_codes(script, v)) tokens.add(text_pad, {code});
  if (voice && !voice->speaker.empty()) tokens.add(text_pad, {}, &voice->speaker);
  tokens.add(v.token("text_start"), {code_pad});

  tokens.words = continues ? encode_reply(voice->text, v).words : Ints();
  tokens.shared = tokens.positions.size() + tokens.words.size();
  append(tokens.words, reply.words);
  tokens.words.push_back(v.token("text_end"));
  if (script.layout == "whole") {
    for (const int32_t word : tokens.words) tokens.add(word, {code_pad});
    tokens.words.clear();
  }
  tokens.words.push_back(text_pad);

  const size_t before_audio = tokens.positions.size();
  tokens.add(kNoText, {v.code("code_start")});
  if (continues) tokens.add_rows(voice->codes, v.codebooks);
  tokens.lead = tokens.positions.size() - before_audio;
  return tokens;
}

}  // namespace tp
