// What a family's prompt builder is given, and what it returns. runtime/prompts has their twins.
#pragma once

#include <set>

#include "engines/bundle.h"
#include "runtime/text/tokenizer.h"
#include "runtime/voices/voice.h"

namespace tp {

constexpr int32_t kNoText = -1;

// A checked request. Names are spelled as in the manifest, and are empty where there is none.
struct Script {
  std::string text, speaker, language, instruct, layout;
  std::shared_ptr<const Reference> reference;
  bool raw = true;       // the bare template, with none of what its makers' own application adds
  bool invents = false;  // no voice was given, so any reference is the model's own earlier speech
  std::set<std::string> cast;  // the speaker tags of the whole text, as far as it is known
};

// The talker's input is the sum of a text token's vector and those of the first few codes.
struct Position {
  int32_t token;
  Ints codes;
  const Floats* vector;  // added too, unless null
};

struct Tokens {
  void add(int32_t token, const Ints& codes = {}, const Floats* vector = nullptr) {
    positions.push_back({token, codes, vector});
  }
  void add_texts(const Ints& tokens) {
    for (const int32_t token : tokens) add(token);
  }
  void add_rows(const Ints& codes, size_t codebooks) {
    for (auto row = codes.begin(); row != codes.end(); row += codebooks)
      add(kNoText, Ints(row, row + codebooks));
  }

  std::vector<Position> positions;
  // Text tokens, one added to each of the last `lead` positions and then to each step's input.
  // The last one repeats.
  Ints words = {kNoText};
  int64_t lead = 1;
  size_t shared = 0;  // the first positions, which would be the same for any text
};

// A family's means: the bundle's tokenizer, and the manifest's ids, which throw Malformed.
class Vocabulary {
 public:
  Vocabulary(const Manifest& manifest, const Tokenizer& tokenizer)
      : ids(manifest.prompt),
        codebooks(manifest.audio.codebooks()),
        first_codes_(manifest.graphs.at("talker").find("talker_logits")->shape.back()),
        tags_(manifest.tags),
        tokenizer_(tokenizer) {}

  Ints encode(std::string_view text) const { return tokenizer_.encode(text, tags_); }
  const Tags& tags() const { return tags_; }
  int32_t token(const char* name) const { return ids[name].integer(0, INT32_MAX); }
  int32_t code(const char* name) const { return code(ids[name]); }
  int32_t code(const Json& id) const { return id.integer(0, first_codes_ - 1); }

  const Json& ids;
  const size_t codebooks;

 private:
  int64_t first_codes_;
  const Tags& tags_;
  const Tokenizer& tokenizer_;
};

// All that the runtime needs to know about a family.
struct Family {
  Tokens (*lay_out)(const Script&, const Vocabulary&);
  const char* speaker_tag;  // matches how its text says who speaks next
  bool continues_codec;     // whether the codec goes on from a reference's frames too
};

constexpr char kNoSpeakerTag[] = "(?!)";
constexpr char kFishSpeakerTag[] = R"(<\|speaker:\d+\|>)", kHiggsSpeakerTag[] = R"(\[SPEAKER\d+\])";

Tokens lay_out_qwen3_tts(const Script& script, const Vocabulary& vocabulary);
Tokens lay_out_qwen3_omni(const Script& script, const Vocabulary& vocabulary);
Tokens lay_out_fish(const Script& script, const Vocabulary& vocabulary);
Tokens lay_out_higgs(const Script& script, const Vocabulary& vocabulary);
Tokens lay_out_higgs_v3(const Script& script, const Vocabulary& vocabulary);

}  // namespace tp
