// Qwen3-Omni's prompt: the user's turn, then the start of a reply that is fed a token a frame.
#include "runtime/families/script.h"

namespace tp {

Tokens lay_out_qwen3_omni(const Script& script, const Vocabulary& v) {
  const Ints newline = v.encode("\n");
  Tokens tokens;
  tokens.add_texts({v.token("turn_start"), v.token("user")});
  tokens.add_texts(
      v.encode("\n" + (script.instruct.empty() ? "Read this aloud." : script.instruct)));
  tokens.add(v.token("turn_end"));
  tokens.add_texts(newline);

  tokens.add_texts({v.token("turn_start"), v.token("assistant")});
  tokens.add_texts(newline);
  for (const int32_t code : {v.code("no_think"), v.code("think_start"), v.code("think_end"),
                             v.code(v.ids["speakers"][script.speaker])}) {
    tokens.add(v.token("text_pad"), {code});
  }
  tokens.add(v.token("text_start"), {v.code("code_pad")});
  tokens.shared = tokens.positions.size();
  tokens.add(kNoText, {v.code("code_start")});
  tokens.words = v.encode(script.text);
  append(tokens.words, {v.token("text_end"), v.token("text_pad")});
  return tokens;
}

}  // namespace tp
