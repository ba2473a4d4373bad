// Higgs Audio v3's prompt: the task, any reference, and the text, each after a token of its own.
#include "runtime/families/script.h"

namespace tp {

Tokens lay_out_higgs_v3(const Script& script, const Vocabulary& v) {
  Tokens tokens;
  tokens.add(v.token("tts"));
  if (const auto& voice = script.reference) {
    tokens.add(v.token("ref_text"));
    tokens.add_texts(v.encode(voice->text));
    tokens.add(v.token("ref_audio"));
    // Codebook k is shifted down by k rows, with starts above it and ends below.
    const int64_t codebooks = v.codebooks, frames = voice->codes.size() / codebooks;
    Ints rows((frames + codebooks - 1) * codebooks, v.code("code_end"));
    for (int64_t k = 0; k < codebooks; ++k) {
      for (int64_t row = 0; row < k + frames; ++row) {
        rows[row * codebooks + k] =
            row < k ? v.code("code_start") : voice->codes[(row - k) * codebooks + k];
      }
    }
    tokens.add_rows(rows, codebooks);
  }
  tokens.shared = tokens.positions.size();
  tokens.add(v.token("text"));
  tokens.add_texts(v.encode(script.text));
  tokens.add(v.token("audio"));
  return tokens;
}

}  // namespace tp
