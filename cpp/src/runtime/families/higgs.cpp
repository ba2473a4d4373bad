// Higgs Audio v2's prompt: Llama 3 turns, in which a reference is an earlier exchange.
#include "runtime/families/script.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

// Between a row of starts and one of ends, with codebook k shifted down by k rows.
Ints delayed(const Ints& codes, const Vocabulary& v) {
  const int64_t codebooks = v.codebooks, frames = codes.size() / codebooks;
  const int32_t start = v.code("code_start"), end = v.code("code_end");
  Ints rows;
  for (int64_t row = 0; row < frames + codebooks + 1; ++row) {
    for (int64_t k = 0; k < codebooks; ++k) {
      const int64_t frame = row - 1 - k;
      rows.push_back(frame < 0 ? start : frame < frames ? codes[frame * codebooks + k] : end);
    }
  }
  return rows;
}

}  // namespace

Tokens lay_out_higgs(const Script& script, const Vocabulary& v) {
  const std::string task = "Generate audio following instruction.";
  Tokens tokens;
  const auto open = [&](const char* role, std::string_view content) {
    tokens.add(v.token("role_start"));
    tokens.add_texts(v.encode(role));
    tokens.add(v.token("role_end"));
    tokens.add_texts(v.encode("\n\n" + std::string(content)));
  };
  const auto request = [&](const std::string& text) {
    open("user", strip(text));
    tokens.add(v.token("turn_end"));
    open("assistant", "");
    tokens.add(v.token("audio_start"));
  };

  tokens.add(v.token("text_start"));
  open("system", script.instruct.empty() ? task : task + "\n\n");
  if (!script.instruct.empty()) {
    tokens.add(v.token("scene_start"));
    tokens.add_texts(v.encode("\n" + std::string(strip(script.instruct)) + "\n"));
    tokens.add(v.token("scene_end"));
  }
  tokens.add(v.token("turn_end"));
  if (const Reference* voice = script.reference) {
    request(voice->text);
    tokens.add_rows(delayed(voice->codes, v), v.codebooks);
    tokens.add_texts({v.token("audio_end"), v.token("turn_end")});
  }
  request(script.text);
  tokens.add(kNoText, Ints(v.codebooks, v.code("code_start")));
  return tokens;
}

}  // namespace tp
