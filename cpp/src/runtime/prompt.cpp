#include "runtime/prompt.h"

#include <algorithm>

#include "runtime/text/cleaning.h"
#include "runtime/text/languages.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

// Far above any real text's, so that huge input fails before it is tokenised.
constexpr int64_t kCharactersPerToken = 32;
constexpr int64_t kLongestName = 256;
// A model that misses its stop runs on for minutes, so speech has a budget: this, and its text's.
constexpr double kBaseSeconds = 10;

Family find_family(const Bundle& bundle) {
  const std::string& name = bundle.manifest.family;
  if (name == "qwen3_tts") return {lay_out_qwen3_tts, kNoSpeakerTag, true};
  if (name == "qwen3_omni") return {lay_out_qwen3_omni, kNoSpeakerTag, false};
  if (name == "fish_s2") return {lay_out_fish, kFishSpeakerTag, false};
  if (name == "higgs_v2") return {lay_out_higgs, kHiggsSpeakerTag, false};
  if (name == "higgs_v3") return {lay_out_higgs_v3, kNoSpeakerTag, false};
  throw bundle_error({"Bundle ", bundle.folder.u8string(), " is of the family '", name,
                      "', which this talkport does not know. Upgrade talkport."});
}

Tokenizer read_tokenizer(const Bundle& bundle) {
  const std::string& packed = bundle.manifest.packed_tokenizer_file;
  const std::string& file = packed.empty() ? bundle.manifest.tokenizer_file : packed;
  try {
    return bundle.reading(file, [&] {
      const std::string bytes = File(bundle.path(file)).read_all();
      return packed.empty() ? Tokenizer(Json::parse(bytes)) : Tokenizer(parse_safetensors(bytes));
    });
  } catch (const Unsupported& unsupported) {
    throw bundle_error({"The tokenizer of ", bundle.folder.u8string(), " has ", unsupported.feature,
                        ", which this library does not implement. Run the bundle from Python."});
  }
}

std::string folded(const char* what, const char* name) {
  return fold_case(strip(check_text(name, what, kLongestName)));
}

std::string choose(const char* what, const char* name, const Names& known,
                   const std::string& fallback) {
  if (!name) return fallback;
  const std::string wanted = folded(what, name);
  std::string choices;
  for (const std::string& candidate : known) {
    if (fold_case(candidate) == wanted) return candidate;
    choices += (choices.empty() ? "" : ", ") + candidate;
  }
  throw input_error({"Unknown ", what, " '", name, "'. Choose from: ", choices, "."});
}

}  // namespace

std::string check_prompt_text(const char* text, const char* what, const Manifest& manifest) {
  return check_text(text ? text : "", what, manifest.limits.context * kCharactersPerToken);
}

Prompter::Prompter(const Bundle& bundle)
    : bundle_(bundle),
      family_(find_family(bundle)),
      speaker_tag_(family_.speaker_tag),
      tokenizer_(read_tokenizer(bundle)),
      table_(bundle.reading(bundle.manifest.table_file, [&] { return TextTable(bundle); })) {}

Script Prompter::script(const talkport_speak_options& options,
                        std::shared_ptr<const Reference> reference, bool live,
                        const Warn& warn) const {
  const Voices& voices = manifest().voices;
  const auto ignore = [&](const char* reason, const char* option) {
    warn(join({"This model ", reason, ", so the ", option, " is ignored."}));
  };
  Script script{};
  script.raw = options.raw;
  script.instruct = check_prompt_text(options.instruct, "instruction", manifest());
  if (!script.raw) script.instruct = clean(script.instruct);
  if (!script.instruct.empty() && !voices.instructions) {
    ignore("takes no instructions", "instruction");
    script.instruct.clear();
  }
  const char *speaker = options.speaker, *language = options.language;
  const std::string named = language ? language_name(folded("language", language)) : "";
  if (!named.empty()) language = named.c_str();
  if (language && voices.languages.size() == 1) {
    if (folded("language", language) != voices.languages[0]) ignore("goes by the text", "language");
    language = nullptr;
  }
  if (speaker && voices.speakers.empty()) {
    ignore("has no named speakers", "speaker");
    speaker = nullptr;
  }
  script.speaker = choose("speaker", speaker, voices.speakers, voices.default_speaker);
  script.language = choose("language", language, voices.languages, voices.languages[0]);
  const bool streams = live && std::count(voices.layouts.begin(), voices.layouts.end(), "streamed");
  script.layout =
      choose("layout", options.layout, voices.layouts, streams ? "streamed" : voices.layouts[0]);
  script.invents = script.speaker.empty() && !reference;
  script.reference = std::move(reference);
  return script;
}

Prompt Prompter::build(const Script& script) const {
  const Manifest& manifest = bundle_.manifest;
  const Tokens tokens = bundle_.reading(
      kManifestFile, [&] { return family_.lay_out(script, {manifest, tokenizer_}); });
  const int64_t context = manifest.limits.context, codebooks = manifest.audio.codebooks();
  const int64_t taken = tokens.positions.size() + manifest.audio.lead_steps();
  // Of the words, the first ones share positions and the last is padding.
  const int64_t length = taken + std::max<int64_t>(tokens.words.size() - tokens.lead - 1, 0);
  if (length >= context) {
    throw input_error(
        {"The prompt is ", length, " tokens, but this bundle's context holds ", context,
         " tokens and frames together. Shorten the text or clip, or use a larger --context."});
  }
  // One slot stays unused, for the row to write to while it is paused.
  Prompt prompt{{},
                {},
                table_.look_up(tokens.words),
                tokens.lead,
                context - taken,
                kBaseSeconds + kBudgetPace.seconds(script.text),
                static_cast<int64_t>(tokens.shared)};
  for (const Position& position : tokens.positions) {
    Floats embed = table_.look_up({position.token});
    if (position.vector) {
      for (size_t i = 0; i < embed.size(); ++i) embed[i] += position.vector->at(i);
    }
    Ints codes = position.codes;
    codes.resize(codebooks, -1);
    append(prompt.embeds, embed);
    append(prompt.codes, codes);
  }
  return prompt;
}

}  // namespace tp
