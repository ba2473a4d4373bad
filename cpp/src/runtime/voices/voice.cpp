#include "runtime/voices/voice.h"

#include <charconv>

#include "errors.h"

namespace tp {
namespace {

constexpr int kVoiceVersion = 1;
constexpr std::string_view kStatePrefix = "state.";

Error unusable_voice(const std::string& name, const Malformed& problem) {
  return input_error({name, " is damaged, or is not a voice file (", problem.what(),
                      "). `talkport voice` makes one from a clip."});
}

void check_voice_header(const Json& header, const std::string& name) {
  if (!header["format"].is("talkport-voice")) throw Malformed{"its format is not talkport-voice"};
  const std::string& digits = header["format_version"].text();
  int64_t version = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), version).ptr !=
          digits.data() + digits.size() ||
      version < 1) {
    throw Malformed{"its format version is not a number from 1 on"};
  }
  if (version > kVoiceVersion) {
    throw input_error({name, " has format version ", version, ", but this talkport reads up to ",
                       kVoiceVersion, ". Upgrade talkport."});
  }
}

std::string voice_sha256(const std::string& text, const Arrays& arrays) {
  std::vector<std::string_view> hashed = {text};
  for (const auto& [key, array] : arrays) {  // sorted: the codes, the speaker, and the state
    if (key == "codes" || key == "speaker" || key.rfind(kStatePrefix, 0) == 0)
      hashed.push_back(array.bytes);
  }
  return sha256(hashed);
}

Reference unpack_voice(const Safetensors& file, const std::string& name, const Manifest& manifest) {
  const Json& header = file.metadata;
  check_voice_header(header, name);
  if (!file.arrays.count("codes")) throw Malformed{"it has no codes"};
  const Array& codes = file.arrays.at("codes");
  const Array* speaker = file.arrays.count("speaker") ? &file.arrays.at("speaker") : nullptr;
  Reference voice{
      header["text"].text_or(""), codes.ints(), speaker ? speaker->floats() : Floats(), {}};
  for (const auto& [key, array] : file.arrays) {
    if (key.rfind(kStatePrefix, 0) == 0)
      voice.codec_state.emplace(key.substr(kStatePrefix.size()), array);
  }
  if (!header["sha256"].is(voice_sha256(voice.text, file.arrays)))
    throw Malformed{"it does not match its checksum"};
  if (!header["fingerprint"].is(manifest.fingerprint)) {
    throw input_error({name, " was made for ", header["model"].text_or("another model"),
                       ", whose weights are not those of this bundle's ", manifest.source_name,
                       ". Make it again from its clip with `talkport voice`."});
  }
  if (!fits_model(codes, speaker, manifest)) {
    throw input_error({name, " does not fit this model. Make it again from its clip."});
  }
  return voice;
}

}  // namespace

bool fits_model(const Array& codes, const Array* speaker, const Manifest& manifest) {
  const Ints &counts = manifest.audio.code_counts, values = codes.ints();
  if (codes.shape.size() != 2 || codes.shape[1] != manifest.audio.codebooks()) return false;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] < 0 || values[i] >= counts[i % counts.size()]) return false;
  }
  return !speaker || speaker->shape == Shape{manifest.width()};
}

std::string encode_voice(const Reference& voice, const std::string& model,
                         const std::string& fingerprint, int64_t codebooks) {
  const int64_t frames = voice.codes.size() / codebooks, width = voice.speaker.size();
  Arrays arrays{{"codes", array_of(DType::kInt32, {frames, codebooks}, voice.codes)}};
  if (width) arrays["speaker"] = array_of(DType::kFloat32, {width}, voice.speaker);
  for (const auto& [name, array] : voice.codec_state)
    arrays[std::string(kStatePrefix) + name] = array;
  return encode_safetensors({{"format", "talkport-voice"},
                             {"format_version", std::to_string(kVoiceVersion)},
                             {"model", model},
                             {"fingerprint", fingerprint},
                             {"text", voice.text},
                             {"sha256", voice_sha256(voice.text, arrays)}},
                            arrays);
}

Reference parse_voice(std::string_view bytes, const std::string& name, const Manifest& manifest) {
  try {
    return unpack_voice(parse_safetensors(bytes), name, manifest);
  } catch (const Malformed& problem) {
    throw unusable_voice(name, problem);
  }
}

Reference read_voice(const Path& path, const Manifest& manifest) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    throw input_error(
        {"There is no voice file ", path.u8string(), ". `talkport voice` makes one from a clip."});
  }
  try {
    return parse_voice(File(path).read_all(), path.u8string(), manifest);
  } catch (const Malformed& problem) {
    throw unusable_voice(path.u8string(), problem);
  }
}

}  // namespace tp
