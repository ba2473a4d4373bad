// Higgs Audio v2's prompt: Llama 3 turns, in which a reference is an earlier exchange.
// Unless it is raw, it is what Boson's own application makes; see runtime/prompts/higgs.py.
#include "runtime/families/script.h"
#include "runtime/text/pattern.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

// The words that the model was trained to see.
constexpr char kTask[] = "Generate audio following instruction.";
constexpr char kScene[] = "Audio is recorded from a quiet room.";
constexpr char kDialogueTask[] =
    "You are an AI assistant designed to convert text into speech.\n"
    "If the user's message includes a [SPEAKER*] tag, do not read out the tag and generate speech "
    "for the following text, using the specified voice.\n"
    "If no speaker tag is present, select a suitable voice on your own.";
constexpr std::pair<std::string_view, std::string_view> kPlainMarks[] = {
    {"，", ", "},
    {"。", "."},
    {"：", ":"},
    {"；", ";"},
    {"？", "?"},
    {"！", "!"},
    {"【", "["},
    {"】", "]"},
    {"《", "<"},
    {"》", ">"},
    {"、", ","},
    {"—", "-"},
    {"·", "."},
    {"…", "..."},
    {"‘", "'"},
    {"’", "'"},
    {"“", "\""},
    {"”", "\""},
    {"「", "\""},
    {"」", "\""},
    {"『", "\""},
    {"』", "\""},
    {"(", " "},
    {")", " "},
    {"（", " "},
    {"）", " "},
    {"°F", " degrees Fahrenheit"},
    {"°C", " degrees Celsius"}};

// The matches, and the stretches between them.
std::vector<std::string_view> pieces_of(std::string_view text, const Pattern& pattern) {
  std::vector<std::string_view> pieces;
  pattern.split(text, pieces);
  return pieces;
}

std::string with_plain_marks(std::string_view text, const Tags& tags) {
  std::string plain;
  while (!text.empty()) {
    const auto* tag = tag_at(tags, text);
    const std::string_view kept = text.substr(0, tag ? tag->first.size() : 1);
    std::pair found{kept, kept};
    for (const auto& mark : kPlainMarks) {
      if (!tag && starts_with(text, mark.first)) found = mark;
    }
    plain += found.second;
    text.remove_prefix(found.first.size());
  }
  return plain;
}

// With ASCII punctuation, a line for each turn, and a stop at the end.
std::string plain(std::string_view given, const Tags& tags) {
  static const Pattern speaker(kHiggsSpeakerTag), gap(std::string(R"(\s+|)") + kHiggsSpeakerTag);
  static const Pattern ended(
      R"((?:[.!?,;"']|</SE(?:_e)?>|\[(?:laugh|music|applause|cheering|cough)\])"
      R"(|\[(?:humming|music|sing) end\])\z)");
  const std::string marked = with_plain_marks(given, tags);
  std::string text, space;
  for (const std::string_view piece : pieces_of(marked, gap)) {
    if (strip(piece).empty()) {
      space = piece.find('\n') == piece.npos ? " " : "\n";
      continue;
    }
    if (!text.empty()) text += speaker.occurs_in(piece) ? "\n" : space;
    text += piece;
    space.clear();
  }
  return ended.occurs_in(text) ? text : text + ".";
}

// The instruction is the scene, and may end in lines such as `SPEAKER0: a deep voice`.
std::pair<std::string, std::string> task_and_scene(const Script& script) {
  static const Pattern described(R"((?<!\S)SPEAKER\d+:)"), name(R"(\ASPEAKER\d+:\z)");
  std::string task = kTask, scene, speakers;
  for (const std::string_view piece : pieces_of(script.instruct, described)) {
    if (name.occurs_in(piece)) speakers = std::string(strip(speakers)) + "\n";
    (speakers.empty() ? scene : speakers) += piece;
  }
  scene = fold_case(strip(scene)) == "none" ? "" : strip(scene).empty() ? kScene : strip(scene);
  std::set<std::string> cast;
  for (const std::string& tag : script.cast) cast.insert(tag.substr(1, tag.size() - 2));
  if (script.invents && cast.size() > 1 && speakers.empty()) {
    task = kDialogueTask;
    int place = 0;
    for (const std::string& tag : cast) {
      speakers += "\n" + tag + (place++ % 2 ? ": masculine" : ": feminine");
    }
  }
  return {task, std::string(strip(scene + "\n\n" + std::string(strip(speakers))))};
}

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
  const auto [task, scene] = script.raw
                                 ? std::pair<std::string, std::string>(kTask, script.instruct)
                                 : task_and_scene(script);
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
  open("system", scene.empty() ? task : task + "\n\n");
  if (!scene.empty()) {
    tokens.add(v.token("scene_start"));
    tokens.add_texts(v.encode("\n" + std::string(strip(scene)) + "\n"));
    tokens.add(v.token("scene_end"));
  }
  tokens.add(v.token("turn_end"));
  if (const auto& voice = script.reference) {
    request(script.invents && !script.raw ? plain(voice->text, v.tags()) : voice->text);
    tokens.add_rows(delayed(voice->codes, v), v.codebooks);
    tokens.add_texts({v.token("audio_end"), v.token("turn_end")});
  }
  tokens.shared = tokens.positions.size();
  request(script.raw ? script.text : plain(script.text, v.tags()));
  tokens.add(kNoText, Ints(v.codebooks, v.code("code_start")));
  return tokens;
}

}  // namespace tp
